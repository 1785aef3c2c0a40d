//! Gives up root for the `user` of the config, and the capabilities that AF_XDP needed.

use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, ensure};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use config::Server;

pub(super) struct Account(sys::User);

impl Account {
    /// Finds the user, if we are not that user already, and makes the folders that it will need.
    pub(super) fn prepare(server: &Server) -> anyhow::Result<Option<Self>> {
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
                (fs::create_dir_all(folder).and_then(|()| account.chown(folder)))
                    .with_context(|| format!("cannot make {} for {name:?}", folder.display()))?;
            }
        }
        Ok(Some(account))
    }

    pub(super) fn switch_to(&self, server: &Server) -> anyhow::Result<()> {
        self.chown(&server.control_socket).context("cannot give the control socket to `user`")?;
        self.0.assume().context("cannot give up root for `user`")?;
        let rights = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
        ensure!(
            access(&server.state_dir, rights) != Err(Errno::ACCESS),
            "`user` may not write to {}; give it that folder with `chown -R`, and a way there",
            server.state_dir.display()
        );
        Ok(())
    }

    fn chown(&self, path: &Path) -> io::Result<()> {
        lchown(path, Some(self.0.uid), Some(self.0.gid))
    }
}

/// Each thread has capabilities of its own, so call this while only the pool's have been started.
pub(super) fn drop_xdp_capabilities() -> anyhow::Result<()> {
    let dropped = CapabilitySet::BPF
        | CapabilitySet::IPC_LOCK
        | CapabilitySet::NET_ADMIN
        | CapabilitySet::NET_RAW
        | CapabilitySet::PERFMON
        | CapabilitySet::SYS_ADMIN;
    let drop_here = || {
        let mut sets = capabilities(None)?;
        // The ambient set shrinks with these, so only as root would a command get them back.
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            set.remove(dropped);
        }
        set_capabilities(None, sets)
    };
    let results = rayon::broadcast(|_| drop_here()).into_iter().chain([drop_here()]);
    results.collect::<Result<(), _>>().context("cannot give up the capabilities for AF_XDP")
}

/// Makes what is missing of `folder` as the daemon would have, if root runs a command for a config
/// with a `user`. The daemon could not enter private folders that were root's.
pub fn make_folder_for_user(server: &Server, folder: &Path) -> io::Result<()> {
    let name = server.user.as_deref().filter(|_| geteuid().is_root());
    let Some(account) = name.map(sys::User::named).transpose()?.flatten().map(Account) else {
        return Ok(());
    };
    let folder = std::path::absolute(folder)?;
    let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
    let mut made = Vec::new();
    for folder in missing.into_iter().rev() {
        match fs::DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => made.push(result.map(|()| folder)?),
        }
    }
    // From the inside out, so that the user cannot swap a link into a path that is still to come.
    made.into_iter().rev().try_for_each(|folder| account.chown(folder))
}
