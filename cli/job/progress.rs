//! The progress bar, shown only on a terminal.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant, SystemTime};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use potluck_client::views::TaskCounts;
use potluck_proto::units::{count, show_duration, show_size};

/// A short job never shows a bar, and a busy one's figures can be read.
const PAUSE: Duration = Duration::from_millis(250);

pub struct Progress {
    bar: Option<ProgressBar>,
    drawn: Instant,
    /// Output has wiped the bar, which comes back at once so that it does not flicker.
    was_wiped: bool,
    /// When watching began, on a clock that goes on while the machine sleeps, and how many tasks had ended by then.
    start: Option<(SystemTime, u64)>,
}

impl Progress {
    pub fn new() -> Self {
        Self { bar: None, drawn: Instant::now(), was_wiped: false, start: None }
    }

    /// Call it before anything else is printed.
    pub fn clear(&mut self) {
        self.was_wiped |= self.bar.take().is_some();
    }

    /// `fetched` gives the bytes that hosts have read of a shared project.
    pub fn draw(
        &mut self,
        tasks: TaskCounts,
        nodes: usize,
        fetched: impl FnOnce() -> u64,
        time_left: impl FnOnce() -> Option<Duration>,
    ) {
        let ended = tasks.succeeded + tasks.failed + tasks.cancelled;
        let (began, ended_before) = *self.start.get_or_insert((SystemTime::now(), ended));
        if !std::mem::take(&mut self.was_wiped) && self.drawn.elapsed() < PAUSE || !io::stderr().is_terminal()
        {
            return;
        }
        self.drawn = Instant::now();
        let mut facts = vec![format!("{ended}/{}", tasks.total), format!("{} running", tasks.running)];
        facts.extend((tasks.failed > 0).then(|| format!("{} failed", tasks.failed)));
        facts.extend(
            Some(fetched()).filter(|bytes| *bytes > 0).map(|bytes| format!("{} fetched", show_size(bytes))),
        );
        let rate = ended.saturating_sub(ended_before) as f64 / began.elapsed().unwrap_or(PAUSE).as_secs_f64();
        let by_rate = || {
            (rate > 0.0)
                .then(|| Duration::from_secs(((tasks.queued + tasks.running) as f64 / rate).ceil() as u64))
        };
        let left = time_left().or_else(by_rate).map(|left| format!("{} left", show_duration(left)));
        if rate > 0.0 {
            facts.push(if rate < 1.0 { format!("{:.1}/min", rate * 60.0) } else { format!("{rate:.1}/s") });
        }
        facts.extend(left);
        facts.extend((rate > 0.0).then(|| count(nodes as u64, "node")));
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
            ProgressBar::new(tasks.total).with_style(style).with_finish(ProgressFinish::AndClear)
        });
        bar.set_length(tasks.total);
        bar.set_position(ended);
        bar.set_message(facts.join(", "));
    }
}
