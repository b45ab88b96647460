//! Joins a command's connection to another node, as a client of that node.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use potluck_config::load_or_create_key;
use potluck_control::protocol::{Reply, UNREACHED_REFUSAL};
use potluck_control::{Find, Member};
use potluck_proto::members::Verdict;
use potluck_proto::via::ClientGreeting;
use potluck_proto::{Card, codec, printable};

use super::backend::Backend;
use crate::members;

/// Returns once that node has admitted this home.
pub fn connect(backend: &Backend, member: Member) -> Result<(Member, UnixStream)> {
    let (driver, own) = (&backend.driver, backend.driver.status()?);
    ensure!(
        !own.contacts.is_empty() || !own.addresses.is_empty(),
        "--via needs a grid, and this home is in none; `potluck join` joins one"
    );
    let key = load_or_create_key(&backend.lasting_home)?;
    let check_not_expelled = || -> Result<()> {
        ensure!(
            members::read(&backend.lasting_home)?.verdict(key.id()) != Verdict::Expelled,
            members::EXPELLED
        );
        Ok(())
    };
    check_not_expelled()?;
    ensure!(member.id != Some(key.id()), "--via names this home's own node; leave it out");
    let remembered =
        member.id.map(|id| Card { id, name: member.name.clone(), addresses: member.addresses.clone() });
    let at_once = remembered.clone().filter(|card| !card.addresses.is_empty());
    let (card, mut socket) =
        match at_once.map(|card| driver.tunnel(card.clone()).map(|socket| (card, socket))).transpose()? {
            Some((card, Ok(socket))) => (card, socket),
            _ => {
                let card = find(backend, &member)?.or(remembered).with_context(|| {
                    format!(
                        "no member called {:?} can be found; it may be down, and --via also takes an id",
                        member.name
                    )
                });
                // The search may have brought the news.
                check_not_expelled()?;
                let card = card?;
                ensure!(card.id != key.id(), "--via names this home's own node; leave it out");
                let socket = driver.tunnel(card.clone())?.map_err(|cause| unreached(&member, cause))?;
                (card, socket)
            }
        };
    let answer = codec::write_frame(&mut socket, &ClientGreeting::new(&key, own.name, own.id, card.id))
        .and_then(|()| codec::read_frame::<Reply<()>>(&mut socket));
    answer.map_err(|cause| unreached(&member, cause))?.map_err(|refusal| anyhow!(printable(&refusal)))?;
    Ok((Member { name: card.name, id: Some(card.id), addresses: card.addresses }, socket))
}

fn unreached(member: &Member, cause: io::Error) -> anyhow::Error {
    anyhow!(
        "{UNREACHED_REFUSAL} {} ({cause}); it may be down, or run a release with no --via",
        printable(&member.name)
    )
}

fn find(backend: &Backend, member: &Member) -> Result<Option<Card>> {
    let is_meant = |card: &Card| member.id.map_or(card.name == member.name, |id| card.id == id);
    let offers = backend.driver.searches().find(&Find::default())?.0;
    let mut cards = Vec::from_iter(offers.into_iter().map(|offer| offer.seller).filter(is_meant));
    if cards.len() > 1 {
        let ids = Vec::from_iter(cards.iter().map(|card| card.id.to_string())).join(" ");
        bail!("several members are called {}; give one of their ids: {ids}", member.name);
    }
    Ok(cards.pop())
}

/// Returns when either side has gone.
pub fn relay(command: &UnixStream, node: &UnixStream) {
    let pass = |mut from: &UnixStream, mut to: &UnixStream| {
        let _ = io::copy(&mut from, &mut to);
        [from, to].map(|socket| socket.shutdown(Shutdown::Both))
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(node, command));
        drop(pass(command, node));
    });
}
