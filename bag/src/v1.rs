//! A recipe as release 0.1.0 stores it. These types never change; see [`potluck_proto::v1`].

use std::collections::BTreeSet;

use bstr::BString;
use potluck_proto::frozen;
use potluck_proto::v1::{Freeze, InputKind, Outside, RelativePath, ThawError};

use crate::{list, recipe, remaining, snapshot, source};

frozen! {
    struct Recipe = recipe::Recipe {
        command: Vec<BString>,
        quoted: bool,
        append_arguments: bool,
        sources: Sources,
        columns: Vec<BString>,
        env: Vec<(BString, BString)>,
        inputs: Vec<BString>,
        outputs: Vec<BString>,
        folder: BString,
        caller_env: Vec<(BString, BString)>,
        snapshot: Vec<(BString, InputKind)>,
        links: BTreeSet<Outside>,
        named_links: BTreeSet<RelativePath>,
        home_only: Vec<(u64, u64)>,
        remaining: Vec<Stretch>,
        ; local templates, searches, details, project, extras
    }

    struct Sources = source::Sources {
        axes: Vec<u64>,
        sources: Vec<(usize, Source)>,
    }

    enum Source = source::Source {
        List(List),
        Array(Array),
    }

    struct List = list::List {
        text: BString,
        ends: Vec<u32>,
        is_table: bool,
    }

    struct Array = source::Array {
        spans: Vec<Span>,
        width: u8,
    }

    struct Span = source::Span {
        first: u64,
        last: u64,
        step: u64,
    }

    struct Stretch = remaining::Stretch {
        last_task: u64,
        skipped_before: u64,
    }
}

impl Freeze for remaining::Remaining {
    type Frozen = Vec<Stretch>;

    fn freeze(&self) -> Self::Frozen {
        let Self(stretches) = self;
        stretches.freeze()
    }

    fn thaw(stretches: Self::Frozen) -> Result<Self, ThawError> {
        Vec::thaw(stretches).map(Self)
    }
}

/// A map has the same bytes as the list of its entries.
impl Freeze for snapshot::Snapshot {
    type Frozen = Vec<(BString, InputKind)>;

    fn freeze(&self) -> Self::Frozen {
        let Self(entries) = self;
        entries.iter().map(|(path, kind)| (path.as_slice().into(), kind.freeze())).collect()
    }

    fn thaw(entries: Self::Frozen) -> Result<Self, ThawError> {
        let entries = entries.into_iter().map(|(path, kind)| Ok((path.into(), Freeze::thaw(kind)?)));
        entries.collect::<Result<_, _>>().map(Self)
    }
}
