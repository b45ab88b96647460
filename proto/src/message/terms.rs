//! Requests whose contract is signed as it is sent. They go only to sellers with [`Feature::SIGNED_TERMS`].
//!
//! [`Feature::SIGNED_TERMS`]: crate::Feature::SIGNED_TERMS

use serde::{Deserialize, Serialize};

use super::trade::{Contract, OrderId, Request, Serial};
use crate::codec::CodecError;
use crate::signed::{Signed, SignedError};
use crate::v1::{self, Freeze};
use crate::{Features, JobId, Key, NodeId, Signature};

const OFFERED: &str = "potluck terms offered";
const ACCEPTED: &str = "potluck terms accepted";

/// What both sides sign. It may grow as [`Signed`] describes.
#[derive(Serialize, Deserialize)]
struct Terms {
    buyer: v1::NodeId,
    seller: v1::NodeId,
    life: u64,
    id: v1::OrderId,
    order: v1::Order,
    price: v1::Favours,
    required: Features,
}

/// A [`Contract`] and the features that its tasks require, signed by the buyer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedTerms(Signed);

impl SignedTerms {
    pub fn new(contract: &Contract<'_>, required: &Features, buyer_key: &Key) -> Self {
        let Contract { buyer, seller, life, id, order, price } = contract;
        let terms = Terms {
            buyer: buyer.freeze(),
            seller: seller.freeze(),
            life: *life,
            id: id.freeze(),
            order: order.freeze(),
            price: price.freeze(),
            required: required.clone(),
        };
        Self(Signed::new(buyer_key, OFFERED, &terms))
    }

    /// The seller's signature, which goes in its grants.
    pub fn accept(&self, seller_key: &Key) -> Signature {
        self.0.countersign(seller_key, ACCEPTED)
    }

    pub fn is_accepted_by(&self, seller: NodeId, signature: Option<Signature>) -> bool {
        signature.is_some_and(|signature| self.0.bears(signature, seller, ACCEPTED))
    }
}

/// Takes the place of a [`Request`]. What changes from one renewal to the next stays outside the terms.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedRequest {
    /// Lets the seller find a standing contract without opening the terms.
    id: v1::OrderId,
    terms: SignedTerms,
    count: u64,
    slots: u32,
    oldest_job: Option<v1::JobId>,
    transient: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TermsError {
    #[error("its contract cannot be read: {0}")]
    Unreadable(#[from] SignedError),
    #[error("its contract was made for other parties, or for another order")]
    Misplaced,
}

impl SignedRequest {
    /// `terms` stand for the request's order, price, life and signature.
    pub fn new(request: &Request, terms: SignedTerms) -> Self {
        let Request { id, serial, slots, oldest_job, transient, order: _, price: _, signature: _ } = request;
        let (id, oldest_job) = (id.freeze(), oldest_job.freeze());
        Self { id, terms, count: serial.count, slots: *slots, oldest_job, transient: *transient }
    }

    pub fn id(&self) -> OrderId {
        OrderId(self.id.0)
    }

    pub fn terms(&self) -> &SignedTerms {
        &self.terms
    }

    /// Checks the terms, and gives the request with the features that its tasks require.
    pub fn open(&self, buyer: NodeId, seller: NodeId) -> Result<(Request, Features), TermsError> {
        let terms: Terms = self.terms.0.open(buyer, OFFERED)?;
        if (terms.buyer, terms.seller, terms.id) != (buyer.freeze(), seller.freeze(), self.id) {
            return Err(TermsError::Misplaced);
        }
        let request = v1::Request {
            id: self.id,
            order: terms.order,
            serial: v1::Serial { life: terms.life, count: self.count },
            slots: self.slots,
            oldest_job: self.oldest_job,
            price: terms.price,
            signature: None,
            transient: self.transient,
        };
        let request = Request::thaw(request).map_err(|error| SignedError::from(CodecError::from(error)))?;
        Ok((request, terms.required))
    }

    /// The request, given an earlier one that was opened from the same terms. It spares a second check.
    pub fn renew(&self, earlier: &Request) -> Request {
        Request {
            serial: Serial { count: self.count, ..earlier.serial },
            slots: self.slots,
            oldest_job: self.oldest_job.map(|job| JobId(job.0)),
            transient: self.transient,
            ..earlier.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::trade::Order;
    use crate::{Amounts, Favours};

    fn request() -> Request {
        let order = Order { needs: Amounts::cpus(2), require: "gpus > 0".parse().ok(), ..Order::default() };
        let (serial, oldest_job) = (Serial { life: 5, count: 6 }, Some(JobId(3)));
        let price = Favours::ONE;
        Request {
            id: OrderId(9),
            order,
            serial,
            slots: 4,
            oldest_job,
            price,
            signature: None,
            transient: true,
        }
    }

    fn signed(request: &Request, required: &Features, buyer: &Key, seller: NodeId) -> SignedRequest {
        let Request { id, order, serial, price, .. } = request;
        let contract =
            Contract { buyer: buyer.id(), seller, life: serial.life, id: *id, order, price: *price };
        SignedRequest::new(request, SignedTerms::new(&contract, required, buyer))
    }

    #[test]
    fn a_request_opens_as_it_was_made_and_a_renewal_equals_an_opening() {
        let [ada, bob] = [1, 2].map(|seed| Key::from_seed([seed; 32]));
        let views = Features::from_names(["views"]).unwrap();
        let first = signed(&request(), &views, &ada, bob.id());
        assert_eq!(first.open(ada.id(), bob.id()).unwrap(), (request(), views));

        let serial = Serial { life: 5, count: 7 };
        let later = Request { serial, slots: 1, oldest_job: None, transient: false, ..request() };
        assert_eq!(SignedRequest::new(&later, first.terms().clone()).renew(&request()), later);
    }

    #[test]
    fn terms_hold_only_between_their_parties_and_for_their_order() {
        let [ada, bob, eve] = [1, 2, 3].map(|seed| Key::from_seed([seed; 32]));
        let genuine = signed(&request(), &Features::default(), &ada, bob.id());
        assert!(matches!(genuine.open(eve.id(), bob.id()), Err(TermsError::Unreadable(_))));
        assert!(matches!(genuine.open(ada.id(), eve.id()), Err(TermsError::Misplaced)));
        let moved = SignedRequest { id: v1::OrderId(10), ..genuine.clone() };
        assert!(matches!(moved.open(ada.id(), bob.id()), Err(TermsError::Misplaced)));

        let terms = genuine.terms();
        assert!(terms.is_accepted_by(bob.id(), Some(terms.accept(&bob))));
        assert!(!terms.is_accepted_by(bob.id(), Some(terms.accept(&eve))));
        assert!(!terms.is_accepted_by(bob.id(), None));
    }

    #[test]
    fn terms_with_a_field_from_a_later_release_still_open() {
        let [ada, bob] = [1, 2].map(|seed| Key::from_seed([seed; 32]));
        let mut request_to_bob = signed(&request(), &Features::default(), &ada, bob.id());
        let terms: Terms = request_to_bob.terms.0.open(ada.id(), OFFERED).unwrap();
        request_to_bob.terms = SignedTerms(Signed::new(&ada, OFFERED, &(terms, Some("a later term"))));
        assert_eq!(request_to_bob.open(ada.id(), bob.id()).unwrap().0, request());
    }
}
