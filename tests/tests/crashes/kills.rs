//! `kill -9` of a busy server.

use std::os::unix::fs::symlink;
use std::time::Duration;

use super::load::Load;
use super::postgres::Postgres;
use super::{Node, SERVE, STORE, project, token};

fn survives(kills: u64, store: &str) {
    let sandbox = project();
    let load = Load::new(&sandbox, token(&sandbox, store));
    let start = || {
        let node = Node::start(sandbox.command(SERVE).env(STORE, store));
        load.aim(&[&node.url]);
        node
    };
    let first = start();
    let _last = load.during(|| {
        load.await_push();
        (0..kills).fold(first, |node, kill| {
            load.await_run();
            // Spreads the kills over the phases of a run. Any delay must pass.
            std::thread::sleep(Duration::from_millis(kill * 137 % 400));
            load.aim(&[]);
            drop(node);
            start()
        })
    });
    load.audit();
    load.audit_tries();
}

#[test]
fn kills_lose_no_run_and_repeat_no_write_on_sqlite() {
    survives(5, "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn kills_lose_no_run_and_repeat_no_write_on_postgres() {
    survives(5, &Postgres::new().url);
}

#[test]
#[ignore = "takes minutes"]
fn manual_two_hundred_kills_on_sqlite() {
    survives(200, "");
}

#[test]
#[ignore = "takes minutes, and needs PostgreSQL"]
fn manual_two_hundred_kills_on_postgres() {
    survives(200, &Postgres::new().url);
}

/// The git of a killed server lives on, and can land between the next one's look at the remote and its update.
#[test]
fn a_push_that_its_twin_overtakes_succeeds() {
    let sandbox = project();
    sandbox.program("twin", r#"git update-ref "$1" "$3""#).write("../remote.git/hooks/.keep", "");
    symlink(sandbox.path("../bin/twin"), sandbox.path("../remote.git/hooks/update")).unwrap();
    let load = Load::new(&sandbox, token(&sandbox, ""));
    let node = Node::start(&mut sandbox.command(SERVE));
    load.aim(&[&node.url]);
    load.ship(&load.begin("ship", "overtaken"));
    load.audit();
}
