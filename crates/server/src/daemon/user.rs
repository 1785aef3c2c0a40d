//! Gives up root for the `user` of the config.

use std::os::unix::fs::lchown;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, ensure};
use rustix::process::geteuid;

use crate::config::Server;

pub(super) struct Account(sys::User);

impl Account {
    /// Finds the user, if we are not that user already, and makes the folders that it will need.
    pub(super) fn to_assume(server: &Server) -> anyhow::Result<Option<Self>> {
        let Some(name) = &server.user else { return Ok(None) };
        let user = (sys::User::named(name).context("cannot read the user database")?)
            .with_context(|| format!("there is no user {name:?}; add it, or change `user`"))?;
        if geteuid().as_raw() == user.uid {
            return Ok(None);
        }
        ensure!(
            geteuid().is_root(),
            "only root can become {name:?}; start as root, or drop `user`"
        );
        let account = Self(user);
        // A folder that is in use is not ours to give away.
        let state_is_empty = fs::read_dir(&server.state_dir).is_ok_and(|mut d| d.next().is_none());
        let folders = [Some(&*server.state_dir), server.control_socket.parent()];
        for folder in folders.into_iter().flatten() {
            if !folder.exists() || (folder == server.state_dir && state_is_empty) {
                (fs::create_dir_all(folder).and_then(|()| account.own(folder)))
                    .with_context(|| format!("cannot make {} for {name:?}", folder.display()))?;
            }
        }
        Ok(Some(account))
    }

    pub(super) fn assume(&self, server: &Server) -> anyhow::Result<()> {
        self.own(&server.control_socket).context("cannot give the control socket to `user`")?;
        self.0.assume().context("cannot give up root for `user`")
    }

    fn own(&self, path: &Path) -> io::Result<()> {
        lchown(path, Some(self.0.uid), Some(self.0.gid))
    }
}
