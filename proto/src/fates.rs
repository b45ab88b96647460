//! A bag gives each file a fate by its name. What the file is may rule that fate out.

use std::collections::BTreeSet;

use crate::{Fate, FileKind, Input, OutputFile};

/// Notes which links lead to one of the task's inputs, whatever their host said.
pub fn check_links(files: &mut [OutputFile], inputs: impl FnOnce() -> Vec<Input>) {
    let is_link = |file: &&mut OutputFile| matches!(file.kind(), FileKind::Link { .. });
    let mut links = files.iter_mut().filter(is_link).peekable();
    if links.peek().is_none() {
        return;
    }
    let inputs: BTreeSet<_> = inputs().into_iter().map(|input| input.path).collect();
    for link in links {
        let leads_to_input = link.link_destination().is_some_and(|path| inputs.contains(&path));
        link.details.get_or_insert_default().kind = FileKind::Link { leads_to_input };
    }
}

/// `by_name` has the bag's fate for each file.
pub fn allowed(files: &[OutputFile], by_name: Vec<Fate>) -> Vec<Fate> {
    let allow = |(file, fate): (&OutputFile, Fate)| match (file.kind(), fate) {
        _ if file.flaw().is_some() => Fate::Keep,
        (FileKind::LeftBehind | FileKind::Deleted | FileKind::Missed, _) => Fate::Keep,
        // By the plain rules only a new file arrives.
        (FileKind::Changed, Fate::Arrive) => Fate::Keep,
        (FileKind::Appended, Fate::Replace | Fate::Arrive) => Fate::Append { skip: 0 },
        (FileKind::Folder | FileKind::Link { .. }, Fate::Append { .. }) => Fate::Keep,
        _ => fate,
    };
    let mut fates: Vec<Fate> = files.iter().zip(by_name).map(allow).collect();
    if files.iter().all(|file| file.kind() != FileKind::Folder) {
        return fates;
    }
    // A folder arrives with the first output in it.
    let outputs = files.iter().zip(&fates).filter(|(_, fate)| **fate != Fate::Keep);
    let holding: BTreeSet<_> =
        outputs.flat_map(|(file, _)| file.path.as_path().ancestors().skip(1)).collect();
    for (file, fate) in files.iter().zip(&mut fates) {
        if file.kind() == FileKind::Folder && *fate == Fate::Keep && holding.contains(file.path.as_path()) {
            *fate = Fate::Arrive;
        }
    }
    fates
}

#[cfg(test)]
mod tests {
    use crate::{Content, FileDetails, InputKind, RelativePath};

    use super::*;

    #[test]
    fn a_host_cannot_pass_off_a_links_target_as_an_input() {
        let path = |text: &str| RelativePath::tidy(text.as_bytes()).unwrap();
        let mut links = [(".env", true), ("data", false)].map(|(target, leads_to_input)| OutputFile {
            path: path("out"),
            content: Content::Inline(target.into()),
            executable: false,
            details: Some(FileDetails { kind: FileKind::Link { leads_to_input }, ..FileDetails::default() }),
        });
        check_links(&mut links, || vec![Input { path: path("data"), kind: InputKind::Folder }]);
        let verdicts = [false, true].map(|leads_to_input| FileKind::Link { leads_to_input });
        assert_eq!(links.map(|link| link.kind()), verdicts);
    }
}
