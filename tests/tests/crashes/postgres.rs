//! A PostgreSQL server of a test's own, and a cable to it that can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::spare_address;

pub(super) struct Postgres {
    pub(super) url: String,
    address: SocketAddr,
    folder: TempDir,
}

impl Postgres {
    pub(super) fn new() -> Self {
        let mut server = Self { url: String::new(), address: spare_address(), folder: TempDir::new().unwrap() };
        let exports = server.start();
        server.url = exports.lines().find_map(|line| line.strip_prefix("export PASEO_TEST_POSTGRES=")).unwrap().into();
        server
    }

    fn script(&self, action: &str) -> Output {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/setup/postgres.sh"));
        script
            .env("PASEO_POSTGRES_DIR", self.folder.path())
            .env("PASEO_POSTGRES_PORT", self.address.port().to_string());
        script.arg(action).output().unwrap()
    }

    fn must(&self, action: &str) -> String {
        let output = self.script(action);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub(super) fn start(&self) -> String {
        self.must("start")
    }

    pub(super) fn crash(&self) {
        self.must("stop");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.script("stop");
    }
}

/// A proxy. While it is cut it says nothing, and afterwards it delivers what it held, as a network can.
pub(super) struct Cable {
    pub(super) url: String,
    cut: Arc<AtomicBool>,
}

impl Cable {
    pub(super) fn to(server: &Postgres) -> Self {
        let (listener, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address);
        let url = server.url.replace(&address.to_string(), &listener.local_addr().unwrap().to_string());
        let cable = Self { url, cut: Arc::default() };
        let cut = Arc::downgrade(&cable.cut);
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| cut.strong_count() > 0) {
                let Ok(far) = TcpStream::connect(address) else { continue };
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let cut = cut.clone();
                    thread::spawn(move || carry(from, to, &cut));
                }
            }
        });
        cable
    }

    pub(super) fn set_cut(&self, cut: bool) {
        self.cut.store(cut, SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, cut: &Weak<AtomicBool>) {
    let _ = to.set_nodelay(true);
    let mut buffer = [0; 8192];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        while cut.upgrade().is_some_and(|cut| cut.load(SeqCst)) {
            thread::sleep(Duration::from_millis(20));
        }
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            let _ = to.shutdown(Shutdown::Write);
            return;
        }
    }
}
