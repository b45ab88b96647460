//! Finds a kept result whose facts all hold, or says why there is none.

use std::collections::HashSet;

use anyhow::Result;
use bstr::BString;
use potluck_project::shown;
use potluck_proto::place::join;
use potluck_proto::reads::Surroundings;
use potluck_proto::{Bag, Ending, FileKind, FileTime, Hash, Outcome, OutputFile, Task, TaskNumber};

use crate::facts::{Fact, Harmless, Standing};
use crate::files::{Files, Inputs, Kind};
use crate::round::Sitting;
use crate::subject::{Kept, Variables};

const OF_HOST: &str = "the programs of the host that ran them are assumed to be unchanged; in a shared project, those are compared too";
const OF_TIMES: &str =
    "some files that they opened have the same content and another time, which is assumed not to matter";
const OF_OUTPUTS: &str =
    "they look at names that the job itself makes, and its earlier outputs are assumed not to matter";

pub enum Verdict {
    /// With what it takes for granted, each as a clause about tasks.
    Hit(Box<Outcome>, Vec<&'static str>),
    /// Why it must run, as a clause.
    Miss(String),
}

pub fn look_up(
    sitting: &Sitting,
    number: TaskNumber,
    mut pin: Option<&mut dyn FnMut(Hash)>,
) -> Result<Verdict> {
    let (shelf, store) = (sitting.round.examiner.shelf, sitting.round.store);
    let results = shelf.results::<Kept>(sitting.subject.survey.key(number))?;
    if results.is_empty() {
        return Ok(Verdict::Miss("the cache has no result of its command".into()));
    }
    let task = sitting.subject.recipe.task(number, 1);
    let (lookup, mut reason) = (Lookup { sitting, number, inputs: Inputs::of(&task, store), task }, None);
    let made = |kept: &Kept| {
        let files = kept.files.iter().map(|(file, details)| OutputFile { details: *details, ..file.clone() });
        HashSet::<BString>::from_iter(files.filter_map(|file| sitting.subject.survey.path_of(&file)))
    };
    let ever_made: HashSet<BString> = results.iter().flat_map(|(_, kept)| made(kept)).collect();
    for (id, kept) in results {
        let assumed = match lookup.assumptions(&kept, &(&ever_made - &made(&kept)))? {
            Ok(assumed) => assumed,
            Err(difference) => {
                reason.get_or_insert(difference);
                continue;
            }
        };
        let outcome = lookup.outcome(kept);
        if let Some(pin) = &mut pin {
            outcome.blobs().for_each(|blob| pin(blob.hash));
            if !outcome
                .blobs()
                .try_fold(true, |all, blob| anyhow::Ok(all && shelf.restore_output(blob, store)?))?
            {
                shelf.remove(id)?;
                reason.get_or_insert("the cache's copy of its output is damaged".into());
                continue;
            }
            shelf.mark_used(id)?;
        }
        return Ok(Verdict::Hit(outcome.into(), assumed));
    }
    Ok(Verdict::Miss(reason.unwrap_or_default()))
}

struct Lookup<'a> {
    sitting: &'a Sitting<'a>,
    number: TaskNumber,
    task: Task,
    inputs: Inputs<'a>,
}

impl Lookup<'_> {
    /// The inner error is the first thing that differs.
    fn assumptions(
        &self,
        kept: &Kept,
        superseded: &HashSet<BString>,
    ) -> Result<Result<Vec<&'static str>, String>> {
        let (subject, shelf) = (&self.sitting.subject, self.sitting.round.examiner.shelf);
        let (then, now) = (shelf.get::<Variables>(kept.variables)?, subject.variables(&self.task));
        if let Some(name) = then.keys().chain(now.keys()).find(|name| then.get(*name) != now.get(*name)) {
            return Ok(Err(format!("the variable {} has changed", shown(name))));
        } else if kept.terms != subject.terms(self.number, &self.task) {
            return Ok(
                Err("its CPUs, its --out, its umask or the hosts that may run it have changed".into()),
            );
        } else if kept.number.is_some_and(|number| number != subject.number(self.number)) {
            return Ok(Err("it has another number, and may use that".into()));
        }
        let mut assumed = Vec::from_iter((kept.surroundings == Surroundings::Host).then_some(OF_HOST));
        for &group in &kept.facts {
            for standing in self.examine(group, kept.surroundings, superseded)? {
                match standing {
                    Standing::Holds => {}
                    Standing::OnlyTimeDiffers => assumed.push(OF_TIMES),
                    Standing::OnlyOutputsDiffer => assumed.push(OF_OUTPUTS),
                    Standing::Broken(path, how) => return Ok(Err(format!("{} {how}", self.name(&path)))),
                }
            }
        }
        assumed.sort_unstable();
        assumed.dedup();
        Ok(Ok(assumed))
    }

    /// The different ways in which the group's facts stand, up to the first that is broken.
    fn examine(
        &self,
        group: Hash,
        around: Surroundings,
        superseded: &HashSet<BString>,
    ) -> Result<Vec<Standing>> {
        let (Sitting { round, subject, groups, .. }, key) =
            (self.sitting, (group, around == Surroundings::View));
        if let Some(known) = groups.borrow().get(&key).filter(|_| superseded.is_empty()) {
            return Ok(known.clone());
        }
        let (facts, mut standings) = (round.examiner.shelf.get::<Vec<Fact>>(group)?, Vec::new());
        for fact in &facts {
            let own = || subject.survey.own_outputs(round.examiner.shelf);
            let files = self.sitting.files(&self.inputs, around, &fact.path);
            let harmless = Harmless { own: &own, superseded };
            let standing = files.and_then(|files| round.examiner.examine(fact, files, &harmless).ok());
            let standing =
                standing.unwrap_or_else(|| Standing::Broken(fact.path.clone(), "cannot be read as it was"));
            let is_broken = matches!(standing, Standing::Broken(..));
            if !standings.contains(&standing) {
                standings.push(standing);
            }
            if is_broken {
                break;
            }
        }
        if superseded.is_empty() && facts.iter().all(|fact| !fact.path.starts_with(b".")) {
            groups.borrow_mut().insert(key, standings.clone());
        }
        Ok(standings)
    }

    fn name(&self, path: &[u8]) -> String {
        let folder = join(self.sitting.subject.recipe.folder(), b"");
        shown(path.strip_prefix(b"./").or(path.strip_prefix(&folder[..])).unwrap_or(path))
    }

    fn outcome(&self, Kept { stdout, stderr, files, .. }: Kept) -> Outcome {
        let files = files.into_iter().map(|(file, details)| self.as_made_now(OutputFile { details, ..file }));
        Outcome { stdout, stderr, files: files.collect(), ..Outcome::bare(Ending::Exited(0)) }
    }

    /// A run would report a file by what it found there. One that is in place already keeps its time, so that the tasks
    /// which read it need not run again.
    fn as_made_now(&self, mut file: OutputFile) -> OutputFile {
        let Sitting { round, subject, view, .. } = self.sitting;
        let (is_file, content) = (file.is_file(), file.content.identity());
        let (Some(path), Some(details)) = (subject.survey.path_of(&file), &mut file.details) else {
            return file;
        };
        let (files, real): (&dyn Files, _) = match view {
            Some(view) => (view, path.clone()),
            None if subject.survey.is_owners() => {
                (&round.disk, [subject.recipe.folder(), &path[1..]].concat().into())
            }
            None => (&self.inputs, path.clone()),
        };
        let present =
            files.entry(&real).ok().filter(|entry| is_file && matches!(entry.kind, Kind::File { .. }));
        let time_in_place = present.as_ref().and_then(|entry| match entry.kind {
            Kind::File { size, modified, .. } if size == content.size => modified.filter(|_| {
                round.examiner.digest(files, &real, entry).is_ok_and(|it| it.hash == content.hash)
            }),
            _ => None,
        });
        if let Some(time @ FileTime::BeforeEnd(_)) = &mut details.attributes.modified {
            *time = time_in_place.map_or(FileTime::BeforeEnd(Default::default()), FileTime::At);
        }
        details.kind = match view {
            _ if !is_file => details.kind,
            Some(_) if present.is_some() => FileKind::Changed,
            None if self.inputs.blob(&path) == Some(content) => FileKind::Touched,
            _ => FileKind::File,
        };
        file
    }
}
