//! What travels beside the engine's messages: hellos, files and the greetings of ranks.

use std::net::IpAddr;

use bstr::BString;

use super::freeze::Freeze;
use super::task::Blob;
use super::values::{AttemptId, Card, JobId, NodeId, Signature};
use crate::frozen;
use crate::message::{connection, files};

frozen! {
    struct Hello = connection::Hello {
        card: Card,
        incarnation: u64,
        serves: bool,
        seen_at: Option<IpAddr>,
        has_duplicate_key: bool,
    }

    enum Aside = connection::Aside {
        Hello(Hello),
        SmallInputs(Vec<BString>),
    }

    struct RankGreeting = connection::RankGreeting {
        buyer: NodeId,
        attempt: AttemptId,
        has_network: bool,
    }

    struct FileRequest = files::FileRequest {
        attempt: AttemptId,
        wanted: Vec<(Blob, u64)>,
        tried: Vec<NodeId>,
        pass: Option<Pass>,
    }

    struct Referral = files::Referral {
        holder: NodeId,
        addresses: Vec<String>,
        signature: Signature,
    }

    struct Pass = files::Pass {
        owner: NodeId,
        signature: Signature,
    }

    struct Permission = files::Permission {
        job: JobId,
        blob: Blob,
        holder: NodeId,
        reader: NodeId,
    }
}
