//! Takes a new config: at once by `reconfig`, or by `plan` and then `apply`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use config::{Config, Flags};
use diagnostic::{Diagnostic, Diagnostics};
use serde::Serialize;
use zone_manager::{ChangePlan, Outcome, Report, ZoneManager};

use super::{AdminService, Error, startup_settings};
use crate::log::one_line;
use crate::service::Service;
use crate::zones::set_budget;

#[derive(Serialize)]
pub(crate) struct Reconfigured {
    needs_restart: Vec<String>,
    #[serde(flatten)]
    pub(crate) report: Report,
}

#[derive(Serialize)]
pub(crate) struct Planned {
    #[serde(flatten)]
    pub(crate) plan: Arc<ChangePlan>,
    needs_restart: Vec<String>,
}

/// A config that has been read and checked.
struct NewConfig {
    config: Arc<Config>,
    service: Service,
    needs_restart: Vec<String>,
}

impl AdminService {
    /// Reads the config again and applies it, or on an error changes nothing.
    pub(crate) async fn reconfig(&self) -> Result<Reconfigured, Error> {
        let mut running = self.config.lock().await;
        let new = self.read_config(None, &running).await.map_err(|error| {
            tracing::error!("the config stays as it was: {}", one_line(&error));
            self.zones.note_refused_config(&one_line(&error));
            Error::Config(error)
        })?;
        let config = new.config.clone();
        let needs_restart = self.take_config(new, &mut running);
        let apply = |zones: &ZoneManager| {
            zone_manager::restore_key_folders(&config);
            zone_manager::record_key_folders(&config);
            zones.reconfigure(config)
        };
        let report = self.zones.run_and_trim(apply).await;
        Ok(Reconfigured { needs_restart, report })
    }

    /// Applies the config and loads every edited file. A fault in either does not stop the other.
    pub(crate) async fn reconfig_and_reload(&self) -> Result<Reconfigured, Error> {
        let reconfigured = self.reconfig().await;
        let mut reloaded = self.reload(Vec::new(), false).await;
        let Reconfigured { needs_restart, mut report } = reconfigured?;
        // A file that has just failed to load is tried again, and fails again.
        let failures = report.outcomes.iter().filter(|outcome| !outcome.verdict.is_ok());
        let key =
            |it: &Outcome| (it.zone.clone(), it.diagnostics.first().map(Diagnostic::one_line));
        let failures = HashSet::<_>::from_iter(failures.map(key));
        reloaded.outcomes.retain(|it| it.verdict.is_ok() || !failures.contains(&key(it)));
        let done = report.outcomes.iter().filter(|it| it.serial.is_some() && it.verdict.is_ok());
        report.unchanged = reloaded.unchanged.saturating_sub(done.count());
        report.outcomes.extend(reloaded.outcomes);
        Ok(Reconfigured { needs_restart, report })
    }

    /// Without a `path`, for the daemon's own config.
    pub(crate) async fn plan(&self, path: Option<PathBuf>) -> anyhow::Result<Planned> {
        ensure!(
            path.as_ref().is_none_or(|it| it.is_absolute()),
            "the config's path must be absolute"
        );
        let running = self.config.lock().await.clone();
        let NewConfig { mut config, needs_restart, .. } = self.read_config(path, &running).await?;
        // A module is code, and a config that is only proposed must run none.
        if let Some(config) = Arc::get_mut(&mut config) {
            config.hsms.clone_from(&running.hsms);
        }
        let plan = self.zones.run_and_trim(|zones| zones.plan_config(config)).await?;
        Ok(Planned { plan, needs_restart })
    }

    /// The daemon's own config and files are used if they give the plan, wherever that was made from.
    pub(crate) async fn apply(&self, id: String) -> anyhow::Result<Reconfigured> {
        let mut running = self.config.lock().await;
        let own = self.flags.config.as_deref().map(std::path::absolute).transpose()?;
        let other = self.zones.kept_plan(&id).and_then(|plan| plan.config.clone());
        match (
            self.apply_config(&id, None, &mut running).await,
            other.filter(|it| Some(it) != own.as_ref()),
        ) {
            (Err(_), Some(other)) => {
                let applied = self.apply_config(&id, Some(other.clone()), &mut running).await?;
                self.zones.note_foreign_config(
                    &other,
                    own.as_deref().unwrap_or("the command line".as_ref()),
                );
                Ok(applied)
            }
            (result, _) => result,
        }
    }

    async fn apply_config(
        &self,
        id: &str,
        path: Option<PathBuf>,
        running: &mut Arc<Config>,
    ) -> anyhow::Result<Reconfigured> {
        let new = self.read_config(path, running).await?;
        let (id, config) = (id.to_owned(), new.config.clone());
        let apply = move |zones: &ZoneManager| {
            zones
                .apply_plan(&id, config.clone())
                .inspect(|_| zone_manager::record_key_folders(&config))
        };
        let report = self.zones.run_and_trim(apply).await.map_err(Diagnostics::from)?;
        Ok(Reconfigured { needs_restart: self.take_config(new, running), report })
    }

    async fn read_config(
        &self,
        path: Option<PathBuf>,
        running: &Arc<Config>,
    ) -> anyhow::Result<NewConfig> {
        let flags = Flags { config: path.or(self.flags.config.clone()), ..self.flags.clone() };
        let (old, old_service) = (running.clone(), self.listeners.service());
        let read = tokio::task::spawn_blocking(move || {
            let mut config = Config::from_flags(&flags)?;
            let needs_restart = startup_settings::keep_running_values(&mut config, &old);
            Ok(NewConfig {
                service: old_service.renewed(&config)?,
                config: Arc::new(config),
                needs_restart,
            })
        });
        read.await?
    }

    /// Applies all but the zones, and gives the settings that need a restart.
    fn take_config(
        &self,
        NewConfig { config, service, needs_restart }: NewConfig,
        running: &mut Arc<Config>,
    ) -> Vec<String> {
        for setting in &needs_restart {
            tracing::warn!("`{setting}` has changed, and needs a restart");
        }
        if config.log.level != running.log.level {
            self.set_verbosity(config.log.level);
        }
        self.listeners.replace_service(service);
        self.xfr_client.reconfigure();
        set_budget(&config);
        *running = config;
        needs_restart
    }
}
