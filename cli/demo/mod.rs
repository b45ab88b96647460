//! `demo`: four real nodes on loopback count the primes below ten million, and settle in favours.

mod grid;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use potluck_client::views::ResultView;
use potluck_client::{Client, Cursor, Find};
use potluck_proto::units::show_duration;
use potluck_proto::{Favours, JobId, State};
use serde::Serialize;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::grid::Grid;
use crate::{Context, output};

/// Names and slots. The first is everyone's contact, and submits the job.
const NODES: [(&str, u32); 4] = [("apple", 3), ("bread", 1), ("curry", 4), ("dates", 1)];
const BUYER: &str = NODES[0].0;
const SCRIPT: &str = "count-primes.sh";
const TASKS: u64 = 50;
const LIMIT: u64 = 10_000_000;
/// The prime-counting function at `LIMIT`, as published (OEIS A006880).
const KNOWN_PRIMES: u64 = 664_579;
/// Each step takes a moment. This only keeps a broken one from hanging.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn run(json: bool) -> anyhow::Result<ExitCode> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let ended = Demo { grid: Grid::new()?, interrupted: &interrupted, json }.play();
    if interrupted.load(Ordering::Relaxed) {
        output::notice("interrupted; the demo's nodes and files are gone");
        return Ok(crate::INTERRUPTED.into());
    }
    ended.map(|()| ExitCode::SUCCESS)
}

struct Demo<'a> {
    grid: Grid,
    interrupted: &'a AtomicBool,
    json: bool,
}

/// One node's part in the job.
#[derive(Default, Serialize)]
struct Part {
    name: &'static str,
    cpus: u32,
    tasks: Vec<u64>,
    primes: u64,
}

impl Demo<'_> {
    fn play(mut self) -> anyhow::Result<()> {
        self.tell("Starting four nodes on this machine. They share a secret, and no files.")?;
        let mut buyer = self.start_nodes()?;

        let (array, block) = (format!("1-{TASKS}"), (LIMIT / TASKS).to_string());
        // On a busy machine a copy could overtake a lender's only task, and the table would leave that lender out.
        let submit = ["submit", "--no-copies", "--array", &array, "bash", SCRIPT, "{}", &block];
        self.tell(&format!("{BUYER} counts the primes below {LIMIT}, and borrows the slots that it lacks:"))?;
        self.tell("")?;
        self.tell(&format!("  potluck {}", submit.join(" ")))?;
        let start = Instant::now();
        let job = self.submit(&submit)?;
        let results = self.collect(&mut buyer, job)?;
        let took = start.elapsed();

        let parts = parts(&mut buyer, job, results)?;
        let primes: u64 = parts.iter().map(|part| part.primes).sum();
        ensure!(primes == KNOWN_PRIMES, "the grid counted {primes} primes, but there are {KNOWN_PRIMES}");
        let ledger = self.wait("the receipts", |_| {
            let ledger = buyer.ledger()?;
            let paid = |name| ledger.iter().any(|row| row.name == name && row.received > Favours::ZERO);
            let settled = parts[1..].iter().all(|part| part.tasks.is_empty() || paid(part.name));
            Ok(settled.then_some(ledger))
        })?;

        if self.json {
            let seconds = took.as_secs_f64();
            let report = json!({ "primes": primes, "seconds": seconds, "nodes": parts, "ledger": ledger });
            return Ok(output::json(&report)?);
        }
        self.tell("")?;
        output::table(["NODE", "SLOTS", "RAN", "PRIMES", "TASKS"], parts.iter().map(Part::cells))?;
        self.tell("")?;
        self.tell(&format!("{primes} primes in {}, which matches the known count.", show_duration(took)))?;
        self.tell("")?;
        self.tell(&format!("{BUYER}'s ledger, in favours. Those whom it owes come first when it is busy:"))?;
        self.tell("")?;
        crate::node::ledger(&Context { home: self.grid.home(BUYER), json: false, via: None })?;
        self.tell("")?;
        self.tell("Next, try `potluck run gzip -k ::: *.txt`, or start a grid with `potluck init`.")
    }

    /// Returns once the buyer can find them all.
    fn start_nodes(&mut self) -> anyhow::Result<Client> {
        self.grid.launch(BUYER, NODES[0].1, &[])?;
        let mut buyer = self.wait("the first node", |grid| grid.connect(BUYER))?;
        let contact: Vec<String> = buyer.status()?.addresses.into_iter().take(1).collect();
        for (name, cpus) in &NODES[1..] {
            self.grid.launch(name, *cpus, &contact)?;
        }
        for (name, _) in &NODES[1..] {
            for warning in self.wait(name, |grid| grid.connect(name))?.status()?.warnings {
                output::notice(format_args!("{name}: {warning}"));
            }
        }
        self.wait("the nodes to meet", |_| {
            Ok((buyer.find(Find::default())?.nodes.len() == NODES.len()).then_some(()))
        })?;
        Ok(buyer)
    }

    fn submit(&self, arguments: &[&str]) -> anyhow::Result<JobId> {
        std::fs::write(self.grid.folder().join(SCRIPT), include_str!("count-primes.sh"))?;
        let submitted = self.grid.potluck(BUYER)?.args(arguments).output()?;
        ensure!(submitted.status.success(), "cannot submit: {}", String::from_utf8_lossy(&submitted.stderr));
        Ok(String::from_utf8_lossy(&submitted.stdout).parse()?)
    }

    fn collect(&mut self, buyer: &mut Client, job: JobId) -> anyhow::Result<Vec<ResultView>> {
        let (mut results, mut cursor) = (Vec::new(), Cursor::default());
        self.wait("the job", |_| {
            let progress = buyer.watch(job, cursor)?;
            cursor = progress.cursor;
            results.extend(progress.results);
            Ok(progress.job.state.has_ended().then_some(()))
        })?;
        results.sort_by_key(|result| result.task.task);
        Ok(results)
    }

    fn wait<T>(
        &mut self,
        what: &str,
        mut probe: impl FnMut(&mut Grid) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<T> {
        let start = Instant::now();
        while !self.interrupted.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
            if let Some(value) = probe(&mut self.grid)? {
                return Ok(value);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        bail!("gave up waiting for {what}")
    }

    fn tell(&self, line: &str) -> anyhow::Result<()> {
        if !self.json {
            output::line(line)?;
        }
        Ok(())
    }
}

/// In the order of [`NODES`].
fn parts(buyer: &mut Client, job: JobId, results: Vec<ResultView>) -> anyhow::Result<[Part; 4]> {
    let mut parts = NODES.map(|(name, cpus)| Part { name, cpus, ..Part::default() });
    for ResultView { task, stdout, stderr, .. } in results {
        let mut printed = Vec::new();
        if task.state != State::Succeeded {
            buyer.download(job, &stderr, &mut printed)?;
            let reason = task.reason.unwrap_or_default();
            bail!("task {} failed: {reason}\n{}", task.task, String::from_utf8_lossy(&printed));
        }
        buyer.download(job, &stdout, &mut printed)?;
        let part = parts.iter_mut().find(|part| Some(part.name) == task.node.as_deref());
        let part = part.context("a task ran on an unknown node")?;
        part.primes +=
            String::from_utf8_lossy(&printed).trim().parse::<u64>().context("a task gave no count")?;
        part.tasks.push(task.task);
    }
    Ok(parts)
}

impl Part {
    fn cells(&self) -> [String; 5] {
        let runs = self.tasks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let runs = runs.collect::<Vec<_>>().join(",");
        [self.name.into(), self.cpus.to_string(), self.tasks.len().to_string(), self.primes.to_string(), runs]
    }
}
