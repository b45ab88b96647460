//! Signs one deal's contract in the form that its seller reads, and checks the seller's signature on it.

use potluck_proto::message::terms::SignedTerms;
use potluck_proto::message::trade::{Contract, Request};
use potluck_proto::message::{SignedRequest, TradeMessage};
use potluck_proto::{Feature, Features, Listing, Message, Signature};

use crate::context::Context;
use crate::timing::MISSED_BEATS;

#[derive(Default)]
pub struct Signing {
    /// Whether the seller is taken to read terms that are signed as sent.
    seller_reads_terms: bool,
    ours: Option<Signed>,
    theirs: Option<Signature>,
    renewals_since_grant: u32,
}

enum Signed {
    /// Every release reads this, but it cannot name features.
    Plain(Signature),
    AsSent(SignedTerms),
}

impl Signing {
    /// A site lists a feature for a machine only if its peer has it too.
    pub fn take_listings(&mut self, machines: &[Listing]) {
        self.set_form(machines.iter().any(|machine| machine.has_feature(&Feature::SIGNED_TERMS)));
    }

    fn set_form(&mut self, seller_reads_terms: bool) {
        if std::mem::replace(&mut self.seller_reads_terms, seller_reads_terms) != seller_reads_terms {
            self.start_over();
        }
    }

    /// The contract has changed.
    pub fn start_over(&mut self) {
        (self.ours, self.theirs) = (None, None);
    }

    /// The message that carries `request`, which is as yet unsigned.
    pub fn sign(
        &mut self,
        context: &Context,
        contract: &Contract,
        required: &Features,
        mut request: Request,
    ) -> Message {
        let own = context.site_features.get(&context.me);
        let both_read_terms =
            self.seller_reads_terms && own.is_some_and(|own| own.contains(&Feature::SIGNED_TERMS));
        if self.ours.is_none() && (both_read_terms || !required.is_empty()) {
            self.ours = Some(Signed::AsSent(SignedTerms::new(contract, required, &context.key)));
        } else if self.ours.is_none() && contract.seller != context.me {
            self.ours = Some(Signed::Plain(contract.sign(&context.key)));
        }
        match &self.ours {
            Some(Signed::AsSent(terms)) => {
                return Message::SignedRequest(SignedRequest::new(&request, terms.clone()).into());
            }
            Some(Signed::Plain(signature)) => request.signature = Some(*signature),
            None => {}
        }
        Message::Trade(TradeMessage::Request(request.into()))
    }

    /// Whether a grant bears the seller's signature on the contract as it was sent.
    pub fn verify(&mut self, contract: &Contract, signature: Option<Signature>) -> bool {
        let is_genuine = (signature.is_some() && signature == self.theirs)
            || match &self.ours {
                Some(Signed::AsSent(terms)) => terms.is_accepted_by(contract.seller, signature),
                Some(Signed::Plain(_)) | None => contract.is_signed(contract.seller, signature),
            };
        if is_genuine {
            self.theirs = signature;
        }
        is_genuine
    }

    pub fn note_grant(&mut self) {
        self.renewals_since_grant = 0;
    }

    /// A seller that restarts with an earlier release answers polls, but gets no terms that are signed as
    /// sent. Returns whether it looks so, and then goes back to plain requests where they will do.
    pub fn note_renewal(&mut self) -> bool {
        self.renewals_since_grant = self.renewals_since_grant.saturating_add(1);
        let is_deaf =
            self.renewals_since_grant > MISSED_BEATS && matches!(self.ours, Some(Signed::AsSent(_)));
        if is_deaf {
            self.set_form(false);
        }
        is_deaf
    }
}
