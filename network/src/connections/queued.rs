//! A transport whose dials take turns.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use libp2p::core::transport::{DialOpts, ListenerId, TransportError, TransportEvent};
use libp2p::{Multiaddr, Transport};
use tokio::sync::Semaphore;

pub struct Queued<T> {
    inner: T,
    turns: Arc<Semaphore>,
}

impl<T> Queued<T> {
    /// A dial of `inner` must do nothing until it is polled.
    pub fn new(inner: T, at_once: usize) -> Self {
        Self { inner, turns: Semaphore::new(at_once).into() }
    }
}

impl<T: Transport<Dial: Send + 'static> + Unpin> Transport for Queued<T> {
    type Output = T::Output;
    type Error = T::Error;
    type ListenerUpgrade = T::ListenerUpgrade;
    type Dial = BoxFuture<'static, Result<T::Output, T::Error>>;

    fn listen_on(&mut self, id: ListenerId, address: Multiaddr) -> Result<(), TransportError<T::Error>> {
        self.inner.listen_on(id, address)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.inner.remove_listener(id)
    }

    fn dial(
        &mut self,
        address: Multiaddr,
        options: DialOpts,
    ) -> Result<Self::Dial, TransportError<T::Error>> {
        let (dial, turns) = (self.inner.dial(address, options)?, self.turns.clone());
        let in_turn = async move {
            let _turn = turns.acquire().await;
            dial.await
        };
        Ok(in_turn.boxed())
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<T::ListenerUpgrade, T::Error>> {
        Pin::new(&mut self.inner).poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures::future::poll_fn;
    use libp2p::core::Endpoint;
    use libp2p::core::transport::PortUse;
    use libp2p::{PeerId, relay};

    use super::*;

    #[tokio::test]
    async fn a_relay_is_asked_for_only_so_many_circuits_at_once() {
        let (circuits, mut client) = relay::client::new(PeerId::random());
        let mut queued = Queued::new(circuits, 3);
        let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
        let address =
            || format!("/ip4/127.0.0.1/tcp/1/p2p/{}/p2p-circuit/p2p/{}", PeerId::random(), PeerId::random());
        let mut dials =
            Vec::from_iter((0..5).map(|_| queued.dial(address().parse().unwrap(), options).unwrap()));
        let mut requests = |dials: &mut [BoxFuture<_>]| {
            dials.iter_mut().for_each(|dial| assert!(dial.now_or_never().is_none()));
            let mut next =
                || poll_fn(|cx| libp2p::swarm::NetworkBehaviour::poll(&mut client, cx)).now_or_never();
            std::iter::from_fn(&mut next).count()
        };
        assert_eq!(requests(&mut dials), 3);
        drop(dials.remove(0));
        assert_eq!(requests(&mut dials), 1);
    }
}
