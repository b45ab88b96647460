//! Every frame of each version, one a line: what it is, its bytes in hex, and its layout.

use potluck_control::detailed::Detailed;
use potluck_control::lending::{CacheView, GuestView};
use potluck_control::members::{CandidateView, ListChanged};
use potluck_control::protocol::{Reply, Request};
use potluck_control::views::*;
use potluck_proto::{Blob, JobId, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::tracer::Tracer;

/// Lists the requests in their order, each with the type of its reply.
#[derive(Default)]
pub struct Frames {
    pub lines: String,
    pub requests: Vec<Request>,
    /// How many variants of `Request` have been listed, in this version and those before.
    pub listed: usize,
}

pub fn version_1() -> Frames {
    let mut frames = Frames::default();
    frames.sample::<u32>("greeting", None);
    frames.reply::<()>("greeting");
    frames.request::<StatusView>("Status");
    frames.request::<Vec<PeerView>>("Peers");
    frames.request::<FindView>("Find");
    frames.request::<FindView>("FindMore");
    frames.request::<Vec<LedgerView>>("Ledger");
    frames.request::<Vec<LedgerEntryView>>("LedgerHistory");
    frames.request::<Vec<ReservationView>>("Reservations");
    frames.request::<()>("Pause");
    frames.request::<Vec<String>>("Reload");
    frames.request::<Vec<SettingView>>("Settings");
    frames.request::<()>("Drain");
    frames.request::<Blob>("Upload");
    frames.request::<Option<Blob>>("Recall");
    frames.request::<()>("Remember");
    frames.request::<()>("Download");
    frames.request::<JobId>("Submit");
    frames.request::<Vec<JobView>>("Jobs");
    frames.request::<JobView>("Job");
    frames.request::<Vec<TaskView>>("Tasks");
    frames.request::<Vec<ResultView>>("Results");
    frames.request::<ProgressView>("Watch");
    frames.request::<Vec<TailView>>("Tail");
    frames.request::<()>("Delivered");
    frames.request::<WhyView>("Why");
    frames.request::<()>("Cancel");
    frames.request::<u64>("Retry");
    frames.request::<()>("Forget");
    frames
}

pub fn version_2() -> Frames {
    let mut frames = Frames { listed: version_1().listed, ..Frames::default() };
    frames.reply::<u32>("greeting");
    frames.request::<JobId>("Open");
    frames.request::<u64>("Add");
    frames.request::<()>("Close");
    frames.request::<JobId>("DetailedSubmit");
    frames.request::<Detailed<Vec<ResultView>>>("DetailedResults");
    frames.request::<Detailed<ProgressView>>("DetailedWatch");
    frames.request::<InputsView>("Inputs");
    frames.request::<Option<potluck_bag::Recipe>>("Recipe");
    frames.request::<(JobId, Option<String>)>("SharedSubmit");
    frames.request::<Option<potluck_project::Sharing>>("Sharing");
    frames.request::<Vec<ReadView>>("Reads");
    frames.request::<Vec<bstr::BString>>("Missed");
    frames.request::<u64>("Fetched");
    frames
}

pub fn version_3() -> Frames {
    let mut frames = Frames { listed: version_2().listed, ..Frames::default() };
    frames.request::<(JobId, Option<String>)>("OpenCalls");
    frames.request::<Option<potluck_project::Sharing>>("Renew");
    frames.request::<()>("AddTurns");
    frames.request::<()>("EndCalls");
    frames.request::<(JobId, Option<String>)>("ExtendedSubmit");
    frames.request::<u64>("AddParts");
    frames.request::<Option<potluck_bag::WholeRecipe>>("Part");
    frames.request::<()>("Release");
    frames.request::<Vec<Option<String>>>("Forecast");
    frames.request::<Vec<TaskFacts>>("TaskFacts");
    frames.request::<Option<std::time::Duration>>("TimeLeft");
    frames.request::<u64>("Refresh");
    frames.request::<(potluck_proto::JobTerms, Option<potluck_proto::checkpoint::Checkpoint>)>("Setting");
    frames.request::<potluck_proto::message::view::Answer>("Look");
    frames.request::<potluck_control::Member>("Via");
    frames.request::<Vec<ClientView>>("Clients");
    frames.request::<Vec<potluck_proto::via::Want>>("Wanted");
    frames.request::<()>("Supply");
    frames
}

pub fn version_4() -> Frames {
    let mut frames = Frames { listed: version_3().listed, ..Frames::default() };
    frames.request::<Vec<GuestView>>("Guests");
    frames.request::<Vec<GuestView>>("Evict");
    frames.request::<CacheView>("Cache");
    frames.request::<Vec<CandidateView>>("CloseGrid");
    frames.request::<ListChanged>("ChangeList");
    frames
}

impl Frames {
    fn request<T: Serialize + DeserializeOwned>(&mut self, name: &str) {
        let request: Request = self.sample(name, Some(self.listed));
        assert!(format!("{request:?}").starts_with(name), "request {} is not {name}", self.listed);
        self.requests.push(request);
        self.listed += 1;
        self.reply::<T>(name);
    }

    fn reply<T: Serialize + DeserializeOwned>(&mut self, name: &str) {
        let _: Reply<T> = self.sample(&format!("{name} reply"), None);
    }

    /// Adds lines until they hold every variant of every enum in the type.
    fn sample<T: Serialize + DeserializeOwned>(&mut self, name: &str, variant: Option<usize>) -> T {
        let mut tracer = Tracer::default();
        loop {
            tracer.outer_variant = variant;
            let value = T::deserialize(&mut tracer).unwrap_or_else(|error| panic!("{name}: {error}"));
            let bytes = codec::frame(&value).unwrap();
            let read_back: T = codec::read_frame(&mut &bytes[..]).unwrap();
            assert_eq!(codec::frame(&read_back).unwrap(), bytes, "{name} does not read back");

            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            let layout = std::mem::take(&mut tracer.layout).replace(&"u8 ".repeat(32), "32*u8 ");
            self.lines += &format!("{name}\t{hex}\t{}\n", layout.trim_end());
            if tracer.has_made_every_variant() {
                return value;
            }
        }
    }
}
