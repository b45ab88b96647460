//! Answers a newcomer if this node made its invitation, and otherwise carries its request to the admin who did.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use potluck_network::Network;
use potluck_proto::members::{Answer, MembersMessage, Redemption, Welcome};
use potluck_proto::{NodeId, limits};
use tokio::sync::oneshot;

use super::own_list::OwnList;
use crate::members::invitations;

pub struct Newcomers {
    network: Network,
    secret: [u8; 32],
    /// For each newcomer at the gate, the admin who has been asked.
    carried: BTreeMap<NodeId, (NodeId, oneshot::Sender<Answer>)>,
}

impl Newcomers {
    pub fn new(network: Network, secret: [u8; 32]) -> Self {
        Self { network, secret, carried: BTreeMap::new() }
    }

    pub fn take_at_gate(
        &mut self,
        own: &mut OwnList,
        redemption: Redemption,
        reply: oneshot::Sender<Answer>,
    ) {
        self.carried.retain(|_, (_, reply)| !reply.is_closed());
        let admin = redemption.admin;
        let answer = if admin == own.id() {
            self.answer(own, &redemption)
        } else if !own.lock().list().is_some_and(|list| list.is_admin(admin)) {
            Answer::Unreached("the node there does not know the invitation's maker as an admin".into())
        } else if self.carried.len() >= limits::CARRIED_NEWCOMERS {
            Answer::Unreached("the node there is busy with other newcomers".into())
        } else {
            self.carried.insert(redemption.newcomer, (admin, reply));
            return self.network.send(admin, MembersMessage::Redeem(redemption).into());
        };
        let _ = reply.send(answer);
    }

    pub fn take_carried(&mut self, own: &mut OwnList, carrier: NodeId, redemption: &Redemption) {
        if redemption.admin == own.id() && redemption.is_signed() {
            let (newcomer, answer) = (redemption.newcomer, self.answer(own, redemption));
            self.network.send(carrier, MembersMessage::Redeemed { newcomer, answer }.into());
        }
    }

    pub fn pass_on(&mut self, from: NodeId, newcomer: NodeId, answer: Answer) {
        if let Some((_, (_, reply))) =
            self.carried.extract_if(newcomer..=newcomer, |_, it| it.0 == from).next()
        {
            let _ = reply.send(answer);
        }
    }

    pub fn note_loss(&mut self, peer: NodeId) {
        for (_, (_, reply)) in self.carried.extract_if(.., |_, (admin, _)| *admin == peer) {
            let _ = reply.send(Answer::Unreached("the member there cannot reach the admin".into()));
        }
    }

    fn answer(&self, own: &mut OwnList, redemption: &Redemption) -> Answer {
        match self.admit(own, redemption) {
            Ok(welcome) => Answer::Welcome(welcome.into()),
            Err(refusal) => Answer::Refused(format!("{refusal:#}")),
        }
    }

    fn admit(&self, own: &mut OwnList, redemption: &Redemption) -> Result<Welcome> {
        let Redemption { invitation, newcomer, name, .. } = redemption.clone();
        let mut list = own.lock().list().cloned().context("its maker's grid is no longer closed")?;
        invitations::check(own.home(), &list, invitation, Some(newcomer))?;
        anyhow::ensure!(list.is_admin(own.id()), "its maker is no longer an admin");
        list.admit(own.key(), newcomer, name, Some(invitation))?;
        let welcome = Welcome::new(own.key(), newcomer, self.secret, list.whole(), list.upheld().clone());
        own.sign(|in_force, _| {
            *in_force = list;
            Ok(())
        })?;
        tracing::info!(%newcomer, name = ?redemption.name, "admitted a member");
        Ok(welcome)
    }
}
