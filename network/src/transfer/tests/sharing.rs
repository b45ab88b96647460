//! Sellers that pass a job's input on to each other.

use super::super::claims::Claim;
use super::super::download::Download;
use super::*;
use potluck_proto::message::files::{FileRequest, Pass, Permission};

const SHARED: usize = 4 * limits::SHARED_FILE_BYTES as usize;

/// A node that knows the owner's address, and has no task's files of its own to serve.
async fn seller(seed: u8, owner: &Node) -> Site {
    let node = Node::listening(seed, TCP).await;
    node.network.learn(owner.card());
    let site = Site::new(&node);
    site.serve(node.events, &[]);
    site
}

#[tokio::test]
async fn the_owner_sends_each_input_twice_however_many_want_it_at_once() {
    let node = Node::listening(1, TCP).await;
    let (owner, sellers) = (Site::new(&node), join_all((2..14).map(|seed| seller(seed, &node))).await);
    let blobs = [owner.add(0, SHARED), owner.add(1, SHARED)];
    owner.serve(node.events, &blobs);
    let orders = [blobs, [blobs[1], blobs[0]]];
    let fetches =
        sellers.iter().zip(orders.iter().cycle()).map(|(seller, blobs)| seller.fetch(&owner, blobs));
    try_join_all(fetches).await.unwrap();
    assert!(sellers.iter().all(|seller| blobs.iter().all(|blob| seller.holds(*blob))));
    assert_eq!(owner.transfers.counters().bytes_sent, (2 * limits::SEEDS * SHARED) as u64);
    let most = (2 * limits::REFERRALS_PER_HOLDER * SHARED) as u64;
    assert!(sellers.iter().all(|seller| seller.transfers.counters().bytes_sent <= most));
}

#[tokio::test]
async fn the_owner_steps_in_for_holders_that_have_lost_or_spoilt_the_file() {
    let node = Node::listening(1, TCP).await;
    let (owner, sellers) = (Site::new(&node), join_all((2..6).map(|seed| seller(seed, &node))).await);
    let blob = owner.add(0, SHARED);
    owner.serve(node.events, &[blob]);
    for seed in &sellers[..2] {
        seed.fetch(&owner, &[blob]).await.unwrap();
    }
    fs::remove_file(sellers[0].path(blob)).unwrap();
    fs::write(sellers[1].path(blob), vec![0; SHARED]).unwrap();
    for late in &sellers[2..] {
        late.fetch(&owner, &[blob]).await.unwrap();
        assert!(late.holds(blob));
    }
}

#[tokio::test]
async fn a_holder_serves_only_the_reader_job_and_file_on_the_owners_pass() {
    let (node, holder_node) = (Node::listening(1, TCP).await, Node::listening(2, TCP).await);
    let (owner, holder, reader) = (Site::new(&node), Site::new(&holder_node), seller(3, &holder_node).await);
    holder.transfers.context.network.learn(node.card());
    let (blob, private) = (owner.add(0, SHARED), holder.add(1, SHARED));
    owner.serve(node.events, &[blob]);
    holder.serve(holder_node.events, &[]);
    holder.fetch(&owner, &[blob]).await.unwrap();

    let ask = async |signer: &Site, named: &Site, job, blob| {
        let signature =
            Permission { job, blob, holder: holder.id, reader: named.id }.sign(&signer.transfers.context.key);
        let pass = Some(Pass { owner: signer.id, signature });
        let request = FileRequest {
            attempt: AttemptId { job, ..ATTEMPT },
            wanted: vec![(blob, 0)],
            tried: vec![],
            pass,
        };
        let mut claim: Claim = reader.transfers.context.state.claims.claim(blob).unwrap();
        Download::ask(&reader.transfers.context, holder.id, &request, None)
            .await?
            .next(&mut claim)
            .await
            .map(drop)
    };
    for (signer, named, job, blob) in [
        (&reader, &reader, ATTEMPT.job, blob),
        (&owner, &owner, ATTEMPT.job, blob),
        (&owner, &reader, JobId(2), blob),
        (&owner, &reader, ATTEMPT.job, private),
    ] {
        assert!(matches!(fault(ask(signer, named, job, blob).await), PeerFault::Refused(_)));
    }
    ask(&owner, &reader, ATTEMPT.job, blob).await.unwrap();
    assert!(reader.holds(blob));
}
