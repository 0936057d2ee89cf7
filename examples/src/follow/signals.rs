//! The requests to stop that a process gets.

use std::io;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    /// Ctrl-C: a person no longer wants the work.
    Interrupt,
    /// SIGTERM or SIGHUP: this process must go, which says nothing about the work.
    Terminate,
}

/// While one exists, and ever after, these signals no longer end the process by themselves.
pub(crate) struct Signals(tokio::sync::mpsc::UnboundedReceiver<Signal>);

impl Signals {
    #[cfg(unix)]
    pub(crate) fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        let hangup = (!ignores_hangup()).then_some((SignalKind::hangup(), Signal::Terminate));
        let kinds = [(SignalKind::interrupt(), Signal::Interrupt), (SignalKind::terminate(), Signal::Terminate)];
        let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
        for (kind, meaning) in kinds.into_iter().chain(hangup) {
            let (mut signal, sender) = (signal(kind)?, sender.clone());
            tokio::spawn(async move { while signal.recv().await.is_some() && sender.send(meaning).is_ok() {} });
        }
        Ok(Self(receiver))
    }

    #[cfg(not(unix))]
    pub(crate) fn listen() -> io::Result<Self> {
        let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() && sender.send(Signal::Interrupt).is_ok() {}
        });
        Ok(Self(receiver))
    }

    pub(crate) async fn next(&mut self) -> Signal {
        self.0.recv().await.unwrap_or(Signal::Terminate)
    }
}

/// Whether this process was started by `nohup`, which a handler would undo. Only Linux tells without `unsafe`.
#[cfg(unix)]
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|ignored| ignored & 1 != 0)
}
