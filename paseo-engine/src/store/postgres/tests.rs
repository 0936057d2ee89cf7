use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::*;
use crate::testing::store::*;

/// Long enough that a healthy node on a loaded machine keeps its lease.
const SHORT_LEASE: Duration = Duration::from_secs(6);

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: eval the output of .ci/setup/postgres.sh"))
}

async fn execute(url: &str, sql: &str) {
    let address = Address::parse(url).unwrap();
    let (client, connection) = address.config.connect(address.tls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(sql).await.unwrap();
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// An empty database, which is dropped with this.
struct Scratch {
    name: String,
    url: String,
}

impl Scratch {
    async fn new() -> Self {
        let (server, name) = (setting("PASEO_TEST_POSTGRES"), format!("test_{}", uuid::Uuid::new_v4().simple()));
        execute(&server, &format!("CREATE DATABASE {name} TEMPLATE template0")).await;
        Self { url: format!("{}/{name}", server.rsplit_once('/').unwrap().0), name }
    }

    async fn store(&self) -> PostgresStore {
        PostgresStore::connect(&self.url).await.unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        // Not waited for: the server first waits for logins under way, which need the caller's runtime to go on.
        std::thread::spawn(move || runtime().block_on(execute(&setting("PASEO_TEST_POSTGRES"), &sql)));
    }
}

/// The two connect at once, and so race to create the tables.
async fn open() -> (PostgresStore, PostgresStore, Scratch) {
    let database = Scratch::new().await;
    let (here, there) = futures::join!(database.store(), database.store());
    (here, there, database)
}

mod contract {
    crate::testing::store::contract!(
        #[ignore = "needs PostgreSQL"]
        super::open
    );
}

async fn shown(store: &PostgresStore, sql: &str) -> String {
    store.0.database.query(sql, &[]).await.unwrap()[0].get(0)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_format_is_refused() {
    let (_, _, database) = open().await;
    execute(&database.url, "UPDATE paseo_format SET version = 99").await;
    let refused = PostgresStore::connect(&database.url).await;
    assert!(matches!(refused, Err(StoreError::NewerFormat { found: 99, supported: 1 })), "{refused:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commits_are_synced_whatever_the_servers_default() {
    let database = Scratch::new().await;
    execute(&database.url, &format!("ALTER DATABASE {} SET synchronous_commit = off", database.name)).await;
    assert_eq!(shown(&database.store().await, "SHOW synchronous_commit").await, "on");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_refused_login_says_why_without_the_password() {
    let server = setting("PASEO_TEST_POSTGRES");
    let url = format!("postgres://paseo:wrong-secret@{}", server.split_once('@').unwrap().1);
    let error = PostgresStore::connect(&url).await.unwrap_err();
    assert!(error.to_string().contains("password authentication failed"), "{error}");
    assert!(!format!("{error:?}").contains("secret"), "{error:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_needs_a_trusted_certificate_for_the_right_name() {
    let (database, ca) = (Scratch::new().await, setting("PASEO_TEST_POSTGRES_CA"));
    let store = PostgresStore::connect(&format!("{}?sslrootcert={ca}", database.url)).await.unwrap();
    assert_eq!(shown(&store, "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await, "true");

    let other_name = database.url.replace("127.0.0.1", "localhost");
    for url in [format!("{}?sslmode=require", database.url), format!("{other_name}?sslrootcert={ca}")] {
        let error = PostgresStore::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_died_on_this_machine_is_taken_over_at_once() {
    let (here, there, _database) = open().await;
    let other = there.join().await.unwrap();
    here.admit(start(here.join().await.unwrap(), 1)).await.unwrap();
    assert_eq!(claimed(&there, other, None).await.unwrap(), []);
    drop(here);
    assert_eq!(claimed(&there, other, None).await.unwrap(), [id(1)]);
    there.leave(other).await.unwrap();
}

/// Claims whenever `node` is told of orphans, until it gets some.
async fn adopted(store: &PostgresStore, node: NodeId) -> Vec<RunId> {
    loop {
        told(store, node, Change::Orphans).await;
        let runs = claimed(store, node, None).await.unwrap();
        if !runs.is_empty() {
            return runs;
        }
    }
}

/// Forwards connections to the database while `open` is true. Otherwise it says nothing, as a cut cable does.
async fn cable(url: &str, open: watch::Receiver<bool>) -> String {
    let server: SocketAddr = url.split(['@', '/']).nth(3).unwrap().parse().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url.replace(&server.to_string(), &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut open = open.clone();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(server).await.unwrap();
                let mut copy = std::pin::pin!(tokio::io::copy_bidirectional(&mut near, &mut far));
                while open.wait_for(|open| *open).await.is_ok() {
                    tokio::select! {
                        biased;
                        _ = open.changed() => {}
                        _ = &mut copy => return,
                    }
                }
            });
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_is_cut_off_gives_up_before_its_runs_move() {
    let (database, (open, is_open)) = (Scratch::new().await, watch::channel(true));
    let here = PostgresStore::connect_with_lease(&cable(&database.url, is_open).await, SHORT_LEASE).await.unwrap();
    let there = PostgresStore::connect_with_lease(&database.url, SHORT_LEASE).await.unwrap();
    let (node, other) = (here.join().await.unwrap(), there.join().await.unwrap());
    here.admit(start(node, 1)).await.unwrap();
    sleep(SHORT_LEASE + Duration::from_secs(1)).await;
    assert_eq!(claimed(&there, other, None).await.unwrap(), [], "a lease that is renewed holds");

    open.send_replace(false);
    let gave_up = async {
        told(&here, node, Change::LeaseLost).await;
        Instant::now()
    };
    let moved = async { (adopted(&there, other).await, Instant::now()) };
    let (gave_up_at, (runs, moved_at), late) = futures::join!(
        gave_up,
        async { (moved.await, open.send_replace(true)).0 },
        here.append(commit(1, 1, Some(node), None))
    );
    assert!(gave_up_at < moved_at);
    assert_eq!(runs, [id(1)]);
    assert_fenced(late);
    assert_eq!(length(&here, 1).await.unwrap(), Some(1));
    here.admit(start(here.join().await.unwrap(), 2)).await.unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_stood_still_past_its_lease_is_fenced() {
    // A runtime of one thread stands still, like a stopped process, whenever nothing blocks on it.
    let (stalling, running) = (runtime(), runtime());
    let database = running.block_on(Scratch::new());
    let connect = || PostgresStore::connect_with_lease(&database.url, SHORT_LEASE);
    let (here, there) = (stalling.block_on(connect()).unwrap(), running.block_on(connect()).unwrap());
    let node = stalling.block_on(here.join()).unwrap();
    stalling.block_on(here.admit(start(node, 1))).unwrap();

    assert_eq!(running.block_on(async { adopted(&there, there.join().await.unwrap()).await }), [id(1)]);
    stalling.block_on(async {
        assert_fenced(here.append(commit(1, 1, Some(node), None)).await);
        assert_fenced(here.admit(start(node, 2)).await);
        told(&here, node, Change::LeaseLost).await;
    });
}

/// A server of the test's own, which it may crash.
struct Server {
    folder: TempDir,
    port: u16,
}

impl Server {
    fn script(&self, action: &str) -> String {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.ci/setup/postgres.sh"))
            .arg(action)
            .env("PASEO_POSTGRES_DIR", self.folder.path())
            .env("PASEO_POSTGRES_PORT", self.port.to_string())
            .output()
            .unwrap();
        assert!(output.status.success() || action == "stop", "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.script("stop");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn nodes_and_acknowledged_writes_survive_a_crash_of_the_database() {
    setting("PASEO_TEST_POSTGRES");
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = Server { folder: TempDir::new().unwrap(), port };
    let exports = server.script("start");
    let url = exports.lines().find_map(|line| line.strip_prefix("export PASEO_TEST_POSTGRES=")).unwrap();
    let connect = || PostgresStore::connect_with_lease(url, Duration::from_secs(90));
    let (here, there) = (connect().await.unwrap(), connect().await.unwrap());
    let (node, other) = (here.join().await.unwrap(), there.join().await.unwrap());
    here.admit(start(node, 1)).await.unwrap();

    let writer = here.clone();
    let (progress, mut acknowledged) = watch::channel(1);
    let writing = tokio::spawn(async move {
        for position in 1.. {
            match writer.append(commit(1, position, Some(node), None)).await {
                Ok(()) => progress.send_replace(position as usize + 1),
                Err(error) => return error,
            };
        }
        unreachable!()
    });
    acknowledged.wait_for(|length| *length > 20).await.unwrap();
    server.script("stop");
    assert!(matches!(writing.await.unwrap(), StoreError::Unavailable(_)));
    catch_up(&there, other).await;
    server.script("start");

    let (acknowledged, kept) = (*acknowledged.borrow(), length(&there, 1).await.unwrap().unwrap());
    assert!((acknowledged..=acknowledged + 1).contains(&kept), "{acknowledged} acknowledged, {kept} kept");
    assert_eq!(claimed(&there, other, None).await.unwrap(), []);
    told(&there, other, Change::Written).await;
    catch_up(&there, other).await;
    here.append(commit(1, kept as u64, Some(node), None)).await.unwrap();
    told(&there, other, Change::Written).await;
}
