//! Puts the daemon together, and runs it until it is told to stop.

mod fixed;
mod handle;
mod running;
mod signals;
mod upgrade;
mod user;

use std::sync::Arc;

use anyhow::Context;
use diagnostic::{Diagnostic, Diagnostics, Printable};
use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

pub use self::handle::Handle;
pub(crate) use self::handle::Upgraded;
use self::running::Running;
use self::signals::Signals;
use self::upgrade::Inheritance;
use self::user::Account;
pub use self::user::make_folder_for_user;
use crate::listen::{self, Sockets};
use crate::service::Service;
use crate::zones::Zones;
use crate::{control, log, metrics};
use config::{Config, Flags, Server};

/// All but answering runs at this much lower a priority. On a core that they share, two such
/// threads leave a worker 70%, and a flood of queries still leaves each of them 15%.
const MANAGING_NICENESS: i32 = 7;

/// What a daemon has before it reads any zone: bound by itself, or inherited in an upgrade.
struct Start {
    config: Arc<Config>,
    sockets: Sockets,
    control: control::Socket,
    service: Service,
    needs_restart: Vec<String>,
}

/// Serves in the foreground.
pub fn run(flags: Flags) -> anyhow::Result<()> {
    let inheritance = Inheritance::find()?;
    let result = serve(flags, inheritance.as_ref());
    if let (Err(error), Some(inheritance)) = (&result, inheritance) {
        inheritance.report(error);
    }
    result
}

fn serve(mut flags: Flags, inheritance: Option<&Inheritance>) -> anyhow::Result<()> {
    // Before the config is read, which would start the pool at this thread's priority.
    let renice = renicer(MANAGING_NICENESS);
    let pool = rayon::ThreadPoolBuilder::new().thread_name(|_| "compile".into());
    pool.start_handler(move |_| renice()).build_global().context("cannot start threads")?;
    let program = upgrade::program().ok();
    let config = Config::from_flags(&flags)?;
    let verbosity = log::start(config.log)?;
    raise_descriptor_limit();
    let Start { config, sockets, control, service, needs_restart } = match inheritance {
        Some(inheritance) => inheritance.receive(config)?,
        None => bind(config, &flags)?,
    };
    if flags.config.is_none() {
        // Wherever it ended up, a `reconfig` must not take that for a change.
        flags.control_socket = Some(config.server.control_socket.clone());
    }
    // Clients' connections have threads of their own, so that they cannot hold up the control
    // socket, and a single worker's never pass between two threads.
    let streams = start_threads("tcp", config.server.worker_count(), 0)?;
    // A second thread keeps the control socket answering while the first is busy.
    let runtime = start_threads("manage", config.server.worker_count().max(2), MANAGING_NICENESS)?;
    let result = runtime.block_on(async {
        let mut signals = Signals::catch()?;
        let mut not_ready = JoinSet::new();
        // In an upgrade the old process answers on this socket meanwhile, and it is ready.
        if let (Some(listener), None) = (&sockets.metrics, inheritance) {
            not_ready.spawn(metrics::serve(listen::for_tokio(listener)?, None));
        }
        let for_zones = config.clone();
        let zones = tokio::select! {
            zones = tokio::task::spawn_blocking(|| Zones::open(for_zones)) => zones??,
            () = signals.stop.recv() => return Ok(()),
        };
        not_ready.shutdown().await;
        let (daemon, upgrades) =
            Handle::new(program, flags, config, verbosity, sockets, service, zones);
        let running = Running::start(daemon.clone(), control, &streams)?;
        if let Some(inheritance) = inheritance {
            inheritance.take_over(daemon, &streams, needs_restart);
        }
        running.run(signals, upgrades).await;
        Ok(())
    });
    // The store is safe against a crash, so a compile that is under way need not be waited for.
    runtime.shutdown_background();
    streams.shutdown_background();
    result
}

fn start_threads(name: &str, count: usize, niceness: i32) -> anyhow::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(count).thread_name(name).on_thread_start(renicer(niceness));
    builder.enable_all().build().context("cannot start threads")
}

/// Puts the thread that calls it so far below this one. On Linux each thread has its own priority,
/// and passes it to the threads that it starts. If it fails, the thread is only less polite.
fn renicer(niceness: i32) -> impl Fn() + Send + Sync {
    let priority = getpriority_process(None).map(|ours| ours + niceness);
    move || _ = priority.and_then(|priority| setpriority_process(None, priority))
}

/// Does all that needs root, and gives it up.
fn bind(mut config: Config, flags: &Flags) -> anyhow::Result<Start> {
    let sockets = Sockets::bind(&config, config.path.is_none() && flags.listen.is_empty())?;
    let service = Service::new(&config, None, None)?;
    let account = Account::to_assume(&config.server)?;
    let control = bind_control(&mut config.server, flags)?;
    if let Some(account) = account {
        account.assume(&config.server)?;
    }
    Ok(Start { config: Arc::new(config), sockets, control, service, needs_restart: Vec::new() })
}

/// Several daemons without a config can run side by side if each has a `--state-dir`.
fn bind_control(server: &mut Server, flags: &Flags) -> anyhow::Result<control::Socket> {
    let may_move = flags.config.is_none() && flags.control_socket.is_none();
    control::Socket::bind(&server.control_socket).or_else(|error| {
        if !may_move || flags.state_dir.is_none() {
            return Err(error);
        }
        server.control_socket = server.state_dir.join("control.sock");
        tracing::warn!(
            "{error:#}; use `zonecast ctl --socket {}`",
            server.control_socket.display()
        );
        control::Socket::bind(&server.control_socket)
    })
}

/// The usual soft limit of 1024 is there for `select`, which we do not call.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// An error as the log shows it.
fn one_line(error: &anyhow::Error) -> String {
    let first = error.downcast_ref().and_then(Diagnostics::first_error);
    (first.or(error.downcast_ref()).map(Diagnostic::one_line))
        .unwrap_or_else(|| Printable(&format!("{error:#}")).to_string())
}
