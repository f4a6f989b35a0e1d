//! A stage of a shutdown, which every turn waits for.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Poll, Waker},
};

use tokio_util::sync::CancellationToken;

/// A token alone takes two locks whenever it is polled, and all threads would share them for each
/// chunk. So it is polled only to register a waker.
#[derive(Default)]
pub(crate) struct Stage {
    is_reached: AtomicBool,
    token: CancellationToken,
}

impl Stage {
    pub(crate) fn reach(&self) {
        self.is_reached.store(true, Ordering::Release);
        self.token.cancel();
    }

    pub(crate) fn is_reached(&self) -> bool {
        self.is_reached.load(Ordering::Acquire)
    }

    pub(crate) async fn reached(self: Arc<Self>) {
        let (mut cancelled, mut registered) = (pin!(self.token.cancelled()), None::<Waker>);
        poll_fn(|context| {
            if registered.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                return if self.is_reached() { Poll::Ready(()) } else { Poll::Pending };
            }
            registered = Some(context.waker().clone());
            cancelled.as_mut().poll(context)
        })
        .await;
    }

    /// Runs `work` until it is done, or this stage is reached.
    pub(crate) async fn cut_short(self: Arc<Self>, work: impl Future<Output = ()>) {
        if !self.is_reached() {
            tokio::select! {
                biased;
                () = work => {}
                () = self.reached() => {}
            }
        }
    }
}
