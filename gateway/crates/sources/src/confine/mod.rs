//! Keeps a child process from the deployment's own files, its sockets and the gateway's process.
//!
//! The gateway starts this program again as a launcher, which confines itself and then starts the
//! child. That needs no code between `fork` and `exec`, and so no `unsafe`.

mod covers;
mod mark;
mod neighbours;
mod retired;
mod rules;
mod supervisor;

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::unix::{fs::FileTypeExt, process::CommandExt},
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
};

use clap::{Parser, ValueEnum};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};
use tokio::sync::OnceCell;

pub use self::{mark::is_confined, retired::note_serving};
pub(crate) use self::{
    neighbours::{Neighbours, paths_in},
    retired::is_serving,
};
use crate::own_files::OwnFiles;

/// The hidden command that runs the launcher.
pub const COMMAND: &str = "confine-child";
/// The child's variables reach the launcher behind this, so that `LD_PRELOAD` and its like do not
/// act on the launcher.
const VARIABLE_PREFIX: &str = "CHILD_";
const PROBE: &str = "probe";

/// What root's child keeps, so that its files and users work as they would without us.
const KEPT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Method {
    Namespace,
    Landlock,
}

/// What the launcher is told.
#[derive(Parser)]
pub(crate) struct Plan {
    #[arg(long)]
    pub method: Method,
    #[command(flatten)]
    pub own_files: OwnFiles,
    #[command(flatten)]
    pub neighbours: Neighbours,
    /// The gateway holds the ledger, so that none can be retired while it runs.
    #[arg(long)]
    pub serving: bool,
    /// The folder with all children's homes. It is hidden.
    #[arg(long)]
    pub homes: PathBuf,
    /// The folder with all children's temporary folders. It is hidden.
    #[arg(long)]
    pub temporaries: PathBuf,
    /// Folders that this child may use, even if they lie in a hidden one.
    #[arg(long)]
    pub allowed: Vec<PathBuf>,
    /// Folders of installed packages, in which this child must leave nothing for another.
    #[arg(long)]
    pub packages: Vec<PathBuf>,
    /// Where its changes to those are kept instead.
    #[arg(long)]
    pub changes: PathBuf,
    #[arg(long)]
    pub cwd: PathBuf,
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

impl Method {
    /// Finds the best method that this system allows, if any. It is tried once, in a process of its
    /// own.
    pub async fn available() -> io::Result<Option<Self>> {
        static FOUND: OnceCell<Option<Method>> = OnceCell::const_new();
        let probe = async || {
            let said = launcher().arg(PROBE).stdin(Stdio::null()).output().await?;
            if !said.status.success() {
                return Err(io::Error::other(format!("the launcher ended with {}", said.status)));
            }
            Ok(Self::from_str(String::from_utf8_lossy(&said.stdout).trim(), true).ok())
        };
        FOUND.get_or_try_init(probe).await.copied()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Landlock => "landlock",
        }
    }
}

impl Plan {
    /// The command that starts the child, confined, with these variables.
    pub fn launcher(&self, variables: &[(String, OsString)]) -> tokio::process::Command {
        let mut launcher = launcher();
        launcher.args(["--method", self.method.name()]);
        launcher.args(self.neighbours.open.then_some("--open"));
        launcher.args(self.serving.then_some("--serving"));
        for (option, paths) in [
            ("--home", std::slice::from_ref(&self.own_files.home)),
            ("--policy", std::slice::from_ref(&self.own_files.policy)),
            ("--named", &self.own_files.named),
            ("--credentials", &self.own_files.credentials),
            ("--visible", &self.neighbours.visible),
            ("--homes", std::slice::from_ref(&self.homes)),
            ("--temporaries", std::slice::from_ref(&self.temporaries)),
            ("--allowed", &self.allowed),
            ("--packages", &self.packages),
            ("--changes", std::slice::from_ref(&self.changes)),
            ("--cwd", std::slice::from_ref(&self.cwd)),
        ] {
            for path in paths {
                launcher.arg(option).arg(path);
            }
        }
        let renamed = variables.iter().map(|(name, it)| (format!("{VARIABLE_PREFIX}{name}"), it));
        launcher.envs(renamed).arg("--").args(&self.command);
        launcher
    }

    /// All that the child must not reach, by paths that may hold links.
    fn hidden(&self) -> Vec<PathBuf> {
        let mut hidden = self.own_files.list();
        hidden.extend(self.neighbours.hidden(&self.own_files.home));
        hidden.extend([self.homes.clone(), self.temporaries.clone()]);
        hidden
    }

    fn child(&self) -> Command {
        let mut words = self.command.iter();
        let mut child = Command::new(words.next().cloned().unwrap_or_default());
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix(VARIABLE_PREFIX)?.to_owned(), value))
        });
        child.args(words).env_clear().envs(variables).current_dir(&self.cwd);
        child
    }
}

/// Runs as the launcher. What it prints is shown as the reason why the child did not start.
pub fn main() -> ExitCode {
    if env::args_os().nth(2).is_some_and(|word| word == PROBE) {
        // Landlock is asked first, since a failed namespace cannot be left again.
        let landlock = rules::are_available().then_some(Method::Landlock);
        let method = covers::are_available().then_some(Method::Namespace).or(landlock);
        println!("{}", method.map_or("none", Method::name));
        return ExitCode::SUCCESS;
    }
    let plan = Plan::parse_from(env::args_os().skip(1));
    let launched = mark::set().and_then(|()| match plan.method {
        Method::Namespace => supervisor::run(plan),
        Method::Landlock => {
            drop_privileges()?;
            rules::allow_only_the_rest(&plan)?;
            Err(plan.child().exec())
        }
    });
    launched.unwrap_or_else(|error| {
        eprintln!("exeat cannot start it confined: {error}");
        ExitCode::FAILURE
    })
}

fn launcher() -> tokio::process::Command {
    let mut launcher = tokio::process::Command::new("/proc/self/exe");
    launcher.arg0("exeat").arg(COMMAND).env_clear().current_dir("/");
    launcher
}

/// Drops the privileges of this thread and all that it starts. No program gains more afterwards,
/// not even as root.
fn drop_privileges() -> io::Result<()> {
    set_no_new_privs(true)?;
    let mut sets = capabilities(None)?;
    // A service with no capabilities may be forbidden the call that changes them.
    if !KEPT_CAPABILITIES.contains(sets.permitted) {
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            *set &= KEPT_CAPABILITIES;
        }
        set_capabilities(None, sets)?;
    }
    Ok(())
}

/// Lists the disks' devices, from which root could read every file with no capability.
fn raw_disks() -> Vec<PathBuf> {
    let devices = rustix::process::geteuid().is_root().then(|| fs::read_dir("/dev").ok());
    let devices = devices.flatten().into_iter().flatten().flatten();
    let disks = devices.filter(|device| device.file_type().is_ok_and(|it| it.is_block_device()));
    disks.map(|disk| disk.path()).collect()
}
