//! TERM and INT, for the commands that run until they are told to stop.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::failure::{Failure, Outcome};

pub struct Stop(CancellationToken);

impl Stop {
    /// The first signal asks for an orderly stop. A Ctrl-C after that ends the process at once.
    pub fn listen() -> Outcome<Self> {
        let catch = |kind| signal(kind).map_err(|error| Failure::new(format!("cannot catch signals: {error}")));
        let (mut term, mut interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
        let asked = CancellationToken::new();
        let ask = asked.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = term.recv() => ask.cancel(),
                _ = interrupt.recv() => ask.cancel(),
            }
            interrupt.recv().await;
            std::process::exit(130);
        });
        Ok(Self(asked))
    }

    pub fn asked(&self) -> WaitForCancellationFutureOwned {
        self.0.clone().cancelled_owned()
    }
}
