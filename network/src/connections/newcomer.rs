//! The redeeming of an invitation to a closed grid. A newcomer has no secret, so it gets no further than the gate of a
//! member, which asks the admin for it. The answer travels only on the connection that the newcomer's key has opened.

use std::io;
use std::time::Duration;

use libp2p::core::Endpoint;
use libp2p::core::transport::{DialOpts, PortUse};
use libp2p::{Multiaddr, Transport};
use potluck_proto::frame::{COMPARES_LISTS, VERSIONS};
use potluck_proto::members::{Answer, Redemption};
use potluck_proto::v1::{Freeze, GateKey, GateProof, GateTerms};
use potluck_proto::{Hash, Key, NodeId, limits};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::event::Event;
use super::failure::Failure;
use super::gate_streams::GateStreams;
use super::peer_id::node_id;
use super::{address, transport};

/// Short of the time that a whole handshake may take.
const ADMINS_TIME: Duration = Duration::from_secs(limits::HANDSHAKE_SECONDS - 3);

/// A newcomer proves this, which anyone can, in place of the secret.
fn public_key() -> GateKey {
    GateKey::new(&Hash::of(b"potluck newcomer").0)
}

pub fn is_one(peer: NodeId, me: NodeId, proof: &GateProof) -> bool {
    public_key().read(peer.freeze(), me.freeze(), proof).is_some()
}

/// Returns why the connection goes no further.
pub async fn serve(peer: NodeId, streams: &mut GateStreams<'_>, events: &mpsc::Sender<Event>) -> Failure {
    let served = async {
        let redemption: Redemption = streams.receive(limits::GATE_FRAME_BYTES).await?;
        if redemption.newcomer != peer || !redemption.is_signed() {
            return Err(io::Error::other("its invitation is not signed for its key"));
        }
        let (reply, answer) = oneshot::channel();
        let _ = events.send(Event::Newcomer { redemption, reply }).await;
        let answer = timeout(ADMINS_TIME, answer).await.ok().and_then(Result::ok);
        streams.send(&answer.unwrap_or(Answer::Unreached("the admin did not answer in time".into()))).await
    };
    served.await.map_or_else(
        |error| Failure::of_io(&error),
        |()| Failure::Broken("it only redeemed an invitation".into()),
    )
}

/// Asks the member at a written address. The welcome's signature is for the caller to check.
pub async fn redeem(key: &Key, written: &str, redemption: &Redemption) -> Answer {
    let asked = async {
        let mut first_failure = None;
        for named in address::parse(written)?.addresses {
            for address in address::resolve(&named).await? {
                let asking =
                    timeout(Duration::from_secs(limits::HANDSHAKE_SECONDS), ask(key, address, redemption));
                match asking.await.unwrap_or(Err(Failure::TimedOut)) {
                    Ok(answer) => return Ok(answer),
                    // The host is there and no node is. QUIC would only wait out its time.
                    Err(Failure::Refused) if !address::is_quic(&named) => {
                        first_failure = Some(Failure::Refused)
                    }
                    Err(failure) => _ = first_failure.get_or_insert(failure),
                }
            }
            if first_failure == Some(Failure::Refused) {
                break;
            }
        }
        Err(first_failure.unwrap_or(Failure::NoAddress))
    };
    asked.await.unwrap_or_else(|failure: Failure| Answer::Unreached(failure.to_string()))
}

async fn ask(key: &Key, address: Multiaddr, redemption: &Redemption) -> Result<Answer, Failure> {
    let mut transport = transport::direct(key);
    let dial = transport.dial(address, DialOpts { role: Endpoint::Dialer, port_use: PortUse::New });
    let (peer, mut muxer) =
        dial.map_err(|error| Failure::of_transport(&error))?.await.map_err(|error| Failure::of_io(&error))?;
    let peer = node_id(peer).ok_or_else(|| Failure::Broken("the other side is not a Potluck node".into()))?;
    let terms = GateTerms { versions: VERSIONS, incarnation: 0, admits: true };
    let asked = async {
        let proof = public_key().prove(key.id().freeze(), peer.freeze(), &terms);
        let (mut streams, [_, newest_version, ..]) = GateStreams::open(&mut muxer, proof).await?;
        if newest_version < COMPARES_LISTS {
            return Ok(Answer::Unreached("the node there is too old to know closed grids".into()));
        }
        streams.send(redemption).await?;
        let answer = streams.receive(limits::MESSAGE_BYTES).await;
        streams.close(false).await;
        answer
    };
    asked.await.map_err(|error| Failure::of_io(&error))
}
