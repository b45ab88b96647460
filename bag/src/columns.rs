//! Matches names with the header, and checks that the columns which a command uses are there.

use std::collections::BTreeSet;

use bstr::{BString, ByteSlice};
use potluck_proto::Bag;

use crate::draft::Draft;
use crate::error::{DraftError, shown};
use crate::field::Field;
use crate::recipe::Recipe;

/// Programs of awk, which may be a letter away from a column's name.
const AWK: [&str; 4] = ["print", "next", "exit", "getline"];
/// Any two shorter names are alike.
const TELLING_LETTERS: usize = 3;

/// What stands in braces and could be meant as a column, less its `/` and `.`.
fn names_in(template: &[u8]) -> impl Iterator<Item = &[u8]> {
    let opening = template.find_iter("{").filter(|at| !template[..*at].ends_with(b"$"));
    let insides = opening.filter_map(|at| {
        let rest = &template[at + 1..];
        rest.find_byteset("{}").filter(|end| rest[*end] == b'}').map(|end| &rest[..end])
    });
    let names = insides.map(|inside| inside.trim_end_with(|cut| matches!(cut, '/' | '.')));
    // Code has spaces inside its braces, and numbers are positions.
    names.filter(|name| name.trim_ascii() == *name && name.chars().any(char::is_alphabetic))
}

/// Without what people and spreadsheets vary: `Max Depth` is `max_depth`.
fn plain(name: &[u8]) -> String {
    name.to_str_lossy().to_lowercase().replace([' ', '-'], "_")
}

fn is_near(name: &str, column: &str) -> bool {
    let shorter = name.chars().count().min(column.chars().count());
    let slips = || strsim::damerau_levenshtein(name, column) <= (shorter / 4).max(1);
    name == column
        || shorter >= TELLING_LETTERS && !AWK.contains(&name) && (column.starts_with(name) || slips())
}

fn not_a_column(name: &[u8], columns: &[BString]) -> String {
    format!("{{{}}} is not a column; the header has: {}", shown(name), shown(&bstr::join(", ", columns)))
}

fn refuse_near_miss(name: &[u8], columns: &[BString]) -> Result<(), DraftError> {
    let typed = plain(name);
    let is_meant = |column: &&BString| is_near(&typed, &plain(column));
    match columns.iter().find(is_meant).filter(|_| columns.iter().all(|column| column != name)) {
        Some(column) => Err(DraftError::UnknownColumn(format!(
            "{} (did you mean {{{}}}?)",
            not_a_column(name, columns),
            shown(column)
        ))),
        None => Ok(()),
    }
}

impl Draft {
    /// Lets the job's templates, and these `others`, find the `loose` columns however the header spells them,
    /// where only one can be meant. It refuses a name that only comes near a column.
    pub fn match_columns(&mut self, loose: &[usize], others: &[&[u8]]) -> Result<(), DraftError> {
        let own = self.command.iter().chain(&self.inputs).chain(&self.outputs).map(|text| text.as_slice());
        let names: BTreeSet<&[u8]> = own.chain(others.iter().copied()).flat_map(names_in).collect();
        for name in &names {
            let alike: Vec<_> =
                (0..self.columns.len()).filter(|at| plain(&self.columns[*at]) == plain(name)).collect();
            if let [at] = alike[..]
                && loose.contains(&at)
                && !names.contains(self.columns[at].as_slice())
            {
                self.columns[at] = (*name).into();
            }
        }
        names.iter().try_for_each(|name| refuse_near_miss(name, &self.columns))
    }
}

/// `{word}` that names no column may be a mistake or plain text, as in `awk '{print}'`. If it is near a
/// column's name, or the command has no replacement string, it is a mistake.
pub fn check_names(recipe: &Recipe) -> Result<Option<String>, DraftError> {
    let columns = &recipe.columns;
    if columns.is_empty() {
        return Ok(None);
    }
    let names = || recipe.command.iter().flat_map(|word| names_in(word));
    names().try_for_each(|name| refuse_near_miss(name, columns))?;
    let is_word = |name: &[u8]| name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let Some(unknown) = names().find(|name| is_word(name) && columns.iter().all(|column| column != name))
    else {
        return Ok(None);
    };
    let problem = not_a_column(unknown, columns);
    match recipe.command.iter().any(|word| recipe.fill(word, 1) != *word) {
        true => Ok(Some(format!("warning: {problem}"))),
        false => Err(DraftError::UnknownColumn(problem)),
    }
}

/// A table must have every column that is used. Past the last plain source, a position is only empty.
pub fn check_columns(recipe: &Recipe) -> Result<Option<String>, DraftError> {
    let templates = recipe.templates();
    let fields = templates.script.iter().flat_map(|script| script.fields()).chain(&templates.fields);
    let positions = fields.filter_map(|field| match field {
        Field::Cell(position, _) => Some(position.unsigned_abs() as usize),
        _ => None,
    });
    let Some(wanted) = positions.max() else { return Ok(None) };
    if !recipe.sources.is_table() && recipe.columns.len() < wanted {
        let found = recipe.sources.cell_count(1);
        return Ok(
            (found < wanted).then(|| format!("{{{wanted}}} is empty: a task has only {found} argument(s)"))
        );
    }
    match (1..=recipe.task_count()).find(|task| recipe.sources.cell_count(*task) < wanted) {
        None => Ok(None),
        Some(task) => {
            let cells = recipe.arguments(task);
            Err(DraftError::ShortRow {
                task,
                wanted,
                found: cells.len(),
                row: shown(&bstr::join(", ", &cells)),
            })
        }
    }
}
