//! Gives a job its tasks as its input arrives: lines for `--stream`, and blocks for `--pipe`.

mod blocks;
mod lines;
mod options;
mod records;
mod supply;
mod window;

use std::time::Duration;

use bstr::BString;
use potluck_bag::{Draft, Layout, List};
use potluck_client::{Stdin, Stream, Template};

pub use self::options::FeedOptions;
pub use self::supply::{Input, SAVE_BLOCK};
use self::supply::{Item, Supply};
pub use self::window::Window;
use super::arguments::Replacements;

/// How soon a feed that has no input hears that its job is over.
const LOOK_PERIOD: Duration = Duration::from_millis(50);

pub struct Feed {
    supply: Supply,
    pattern: Pattern,
    task_count: u64,
}

/// What all a stream's tasks are made from.
pub struct Pattern {
    /// It has no arguments.
    pub draft: Draft,
    pub layout: Layout,
    pub replacements: Replacements,
    /// The variables that go along as if the command named them.
    pub wanted: Vec<std::ffi::OsString>,
    /// The texts beside the draft's that may name a column.
    pub other_templates: Vec<BString>,
    pub has_stdin: bool,
}

/// Some tasks, and the size of each one's stdin.
pub struct Batch {
    pub template: Template,
    sizes: Vec<u64>,
}

impl Pattern {
    pub fn model(&self) -> Template {
        let mut draft = self.draft.clone();
        draft.extras.computed = vec![List::default(); self.replacements.field_count()];
        let model = Template::from(draft);
        if self.has_stdin { model.stdin(Vec::new()) } else { model }
    }
}

impl Feed {
    pub fn start(input: Input, pattern: Pattern) -> Self {
        Self { supply: Supply::start(input), pattern, task_count: 0 }
    }

    /// Up to `most` tasks, which may be none for now. Nothing at the end.
    pub fn next_batch(&mut self, most: usize) -> anyhow::Result<Option<Batch>> {
        let Some(items) = self.supply.next_batch(most, LOOK_PERIOD)? else { return Ok(None) };
        let Pattern { draft, layout, replacements, wanted, other_templates, has_stdin } = &mut self.pattern;
        let (mut list, mut stdin) = (List::of([], layout)?, Vec::new());
        for item in items {
            match item {
                Item::Header(names) => {
                    let (all, others) = (
                        Vec::from_iter(0..names.len()),
                        Vec::from_iter(other_templates.iter().map(|it| &it[..])),
                    );
                    draft.columns = names;
                    draft.match_columns(&all, &others)?;
                }
                Item::Task(cells, block) => {
                    list.push(cells.iter().map(|cell| &cell[..]))?;
                    stdin.push(block.unwrap_or_default());
                }
            }
        }
        let mut draft = Draft { sources: list.into(), ..draft.clone() };
        draft.extras.computed = replacements.compute(&draft.sources, Some(self.task_count))?.0;
        draft.extras.numbers_before = self.task_count;
        self.task_count += stdin.len() as u64;
        let (template, sizes) =
            (Template::from(draft).pass_on(&*wanted), stdin.iter().map(Stdin::size).collect());
        Ok(Some(Batch { template: if *has_stdin { template.stdin(stdin) } else { template }, sizes }))
    }

    /// Closes the job at the end of the input. After an error it stays open, so that it cannot pass for whole.
    pub fn run(mut self, mut stream: Stream, window: Option<&Window>) -> anyhow::Result<()> {
        while let Some(room) = window.map_or(Some(usize::MAX), Window::await_room) {
            let Some(Batch { template, sizes }) = self.next_batch(room)? else {
                return Ok(stream.close().map(drop)?);
            };
            if !sizes.is_empty() {
                window.inspect(|window| window.note_added(stream.task_count() + 1, sizes.into_iter()));
                stream.add(&[template])?;
            }
        }
        Ok(())
    }
}
