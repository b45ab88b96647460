//! Checks that the columns which a command uses are there.

use bstr::ByteSlice;
use potluck_proto::Bag;

use crate::error::{DraftError, shown};
use crate::field::Field;
use crate::recipe::Recipe;

/// `{word}` that names no column may be a mistake or plain text, as in `awk '{print}'`. With no other
/// replacement string in the command, it is a mistake.
pub fn check_names(recipe: &Recipe) -> Result<Option<String>, DraftError> {
    if recipe.columns.is_empty() {
        return Ok(None);
    }
    let unreplaced = recipe.command.iter().flat_map(|word| {
        let opening = word.find_iter("{").filter(|at| !word[..*at].ends_with(b"$"));
        opening.filter_map(|at| Some(&word[at..=at + word[at..].find_byte(b'}')?]))
    });
    let is_name = |text: &&[u8]| {
        let inside = text[1..text.len() - 1].trim_end_with(|cut| matches!(cut, '/' | '.'));
        !inside.is_empty() && inside.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    };
    let Some(unknown) = unreplaced.filter(is_name).find(|text| recipe.fill(text, 1) == *text) else {
        return Ok(None);
    };
    let problem = format!(
        "{} is not a column; the header has: {}",
        shown(unknown),
        shown(&bstr::join(", ", &recipe.columns))
    );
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
