//! Puts the daemon together, and runs it until it is told to stop.

mod running;
mod signals;
mod systemd;
mod tasks;
mod upgrade;
mod user;

use std::sync::Arc;

use anyhow::Context;
use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use zone_manager::Builds;

use self::running::Running;
use self::signals::Signals;
use self::upgrade::Predecessor;
use self::user::Account;
pub use self::user::make_folder_for_user;
use crate::admin::AdminService;
use crate::listen::{self, Sockets};
use crate::service::Service;
use crate::zones::Zones;
use crate::{control, http, log};
use config::{Config, Flags, Server};

/// Threads that answer no queries are this much nicer. On a core that they share, two such
/// threads leave a worker 70%, and a flood of queries still leaves each of them 15%.
const BACKGROUND_NICENESS: i32 = 7;

/// What a daemon has before it reads any zone: bound by itself, or inherited in an upgrade.
struct Startup {
    config: Arc<Config>,
    sockets: Sockets,
    control: control::Socket,
    service: Service,
    needs_restart: Vec<String>,
}

/// Serves in the foreground.
pub fn run(flags: Flags) -> anyhow::Result<()> {
    let predecessor = Predecessor::find()?;
    let result = serve(flags, predecessor.as_ref());
    if let (Err(error), Some(predecessor)) = (&result, predecessor) {
        predecessor.report(error);
    }
    result
}

fn serve(mut flags: Flags, predecessor: Option<&Predecessor>) -> anyhow::Result<()> {
    // Before the config is read, which would start the pool at this thread's priority.
    let renice = renicer(BACKGROUND_NICENESS);
    let pool = rayon::ThreadPoolBuilder::new().thread_name(|_| "compile".into());
    pool.start_handler(move |_| renice()).build_global().context("cannot start threads")?;
    let program = upgrade::program().ok();
    let config = Config::from_flags(&flags)?;
    let verbosity = log::start(config.log)?;
    raise_descriptor_limit();
    let Startup { config, sockets, control, service, needs_restart } = match predecessor {
        Some(predecessor) => predecessor.receive(config)?,
        None => bind(config, &flags)?,
    };
    // The unit's drop-in grants them whether or not the config has `[xdp]`.
    if config.xdp.is_some() || !rustix::process::geteuid().is_root() {
        user::drop_xdp_capabilities()?;
    }
    if flags.config.is_none() {
        // Wherever it ended up, a `reconfig` must not take that for a change.
        flags.control_socket = Some(config.server.control_socket.clone());
    }
    // Clients' connections have threads of their own, so that they cannot hold up the control
    // socket, and a single worker's never pass between two threads.
    let streams = start_threads("tcp", config.server.worker_count(), 0)?;
    // A second thread keeps the control socket answering while the first is busy.
    let runtime =
        start_threads("manage", config.server.worker_count().max(2), BACKGROUND_NICENESS)?;
    let result = runtime.block_on(async {
        let mut signals = Signals::catch()?;
        let mut not_ready = JoinSet::new();
        // In an upgrade the old process answers on this socket meanwhile, and it is ready.
        if let (Some(listener), None) = (&sockets.metrics, predecessor) {
            not_ready.spawn(http::serve_while_loading(listen::for_tokio(listener)?));
        }
        let (control, builds) = (Arc::new(control), Builds::default());
        if predecessor.is_none() {
            not_ready.spawn(control.clone().serve(builds.clone()));
        }
        let for_zones = config.clone();
        let zones = tokio::select! {
            zones = tokio::task::spawn_blocking(|| open_zones(for_zones, builds)) => zones??,
            () = signals.stop.recv() => return Ok(()),
        };
        let (daemon, upgrades) =
            AdminService::new(flags, config, verbosity, sockets, service, zones);
        let running = Running::start(daemon.clone(), control, program, &streams, not_ready).await?;
        if let Some(predecessor) = predecessor {
            predecessor.take_over(daemon, &streams, needs_restart);
        }
        running.run(signals, upgrades).await;
        Ok(())
    });
    // The store is safe against a crash, so a compile that is under way need not be waited for.
    runtime.shutdown_background();
    streams.shutdown_background();
    result
}

fn open_zones(config: Arc<Config>, builds: Builds) -> anyhow::Result<Zones> {
    let shown = builds.clone();
    let spinner = load::phases(move || Some(shown.all().pop()?.1.progress));
    spinner.set_message("loading zones: ");
    zone_manager::restore_key_folders(&config);
    let zones = Zones::open(config.clone(), builds)?;
    zone_manager::record_key_folders(&config);
    Ok(zones)
}

fn start_threads(name: &str, count: usize, niceness: i32) -> anyhow::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(count).thread_name(name).on_thread_start(renicer(niceness));
    builder.enable_all().build().context("cannot start threads")
}

/// Puts the thread that calls it so far below this one. On Linux each thread has its own priority,
/// and passes it to the threads that it starts. If it fails, the thread keeps its priority.
fn renicer(niceness: i32) -> impl Fn() + Send + Sync {
    let priority = getpriority_process(None).map(|ours| ours + niceness);
    move || _ = priority.and_then(|priority| setpriority_process(None, priority))
}

/// Does all that needs root, and gives it up.
fn bind(mut config: Config, flags: &Flags) -> anyhow::Result<Startup> {
    let sockets = Sockets::bind(&config, config.path.is_none() && flags.listen.is_empty())?;
    let service = Service::new(&config, None, None)?;
    let account = Account::prepare(&config.server)?;
    let control = bind_control(&mut config.server, flags)?;
    if let Some(account) = account {
        account.switch_to(&config.server)?;
    }
    Ok(Startup { config: Arc::new(config), sockets, control, service, needs_restart: Vec::new() })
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
