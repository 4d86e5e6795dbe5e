//! The files that no source may reach: the deployment's own, and its state folder.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use exeat_base::deployment::{POLICY_FILE, user_state_folder};
use exeat_policy::Policy;

/// These are replaced whole, by way of a copy whose name starts with theirs.
const FILES: [&str; 4] = [POLICY_FILE, "keys.toml", "pins.json", "ledger.pub"];
const FOLDERS: [&str; 3] = ["secrets", "ledger", "ledger.successor"];

#[derive(Clone, PartialEq, clap::Args)]
pub(crate) struct OwnFiles {
    /// The data folder.
    #[arg(long)]
    pub home: PathBuf,
    /// The policy, which may lie elsewhere.
    #[arg(long)]
    pub policy: PathBuf,
    /// The files and folders whose names are known beforehand. They need not exist.
    #[arg(long)]
    pub named: Vec<PathBuf>,
    /// The folders with a credential for each tenant or user, any of which may be a link.
    #[arg(long)]
    pub credentials: Vec<PathBuf>,
}

impl OwnFiles {
    /// The files that every deployment has.
    pub fn at(home: &Path) -> Self {
        let usual = FILES.iter().chain(&FOLDERS).map(|name| home.join(name));
        let state = user_state_folder();
        let state = state.iter().flat_map(|it| ["exeat", "exeat-audit"].map(|name| it.join(name)));
        let (policy, named) = (home.join(POLICY_FILE), usual.chain(state).collect());
        Self { home: home.into(), policy, named, credentials: Vec::new() }
    }

    /// The files that every deployment has, and those that the policy adds.
    pub fn of(policy: &Policy, home: &Path) -> Self {
        let (mut files, server) = (Self::at(home), &policy.server);
        let tls_key = server.tls.as_ref().and_then(|tls| Some(tls.paths(home).ok()?.1));
        files.policy = std::path::absolute(policy.file()).unwrap_or(policy.file().into());
        files.named.push(files.policy.clone());
        files.named.extend(server.keys_socket.as_ref().map(|socket| home.join(socket)));
        files.named.extend(tls_key);
        let read = &policy.value_files;
        // What lies in secrets/ is hidden already, and naming it would restart every child.
        let is_hidden = |path: &Path| real_path(path).starts_with(real_path(&home.join("secrets")));
        let elsewhere = read.files.iter().chain(&read.folders).filter(|path| !is_hidden(path));
        files.named.extend(elsewhere.cloned());
        files.credentials.extend(read.folders.iter().cloned());
        files
    }

    /// Lists the files as they are now, by paths that may still hold links.
    pub fn list(&self) -> Vec<PathBuf> {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_link = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|it| it.is_symlink());
        let apart = self.policy.parent().filter(|folder| *folder != self.home);
        let beside = entries(&self.home).chain(apart.into_iter().flat_map(entries));
        let beside = beside.filter(|entry| {
            entry.file_name().as_bytes().starts_with(b"ledger-retired-")
                || (self.is_copy(&entry.path()) && !is_link(entry))
        });
        // A key may be a link to a store of secrets elsewhere.
        let linked = entries(&self.home.join("secrets")).filter(is_link);
        // A tenant's folder may hold its users' files.
        let within = self.credentials.iter().flat_map(|folder| entries(folder)).flat_map(|entry| {
            let is_folder = entry.file_type().is_ok_and(|it| it.is_dir());
            is_folder.then(|| entries(&entry.path())).into_iter().flatten().chain([entry])
        });
        let found = beside.chain(linked).chain(within.filter(is_link));
        self.named.iter().cloned().chain(found.map(|entry| entry.path())).collect()
    }

    /// Whether this path leads to one of them, or into one.
    pub fn holds(&self, path: &Path) -> bool {
        let (path, mut folders) = (real_path(path), BTreeMap::new());
        // Most lie in one folder, and resolving that takes a system call for each part of its path.
        self.list().iter().any(|own| {
            path.starts_with(match own.parent().zip(own.file_name()) {
                Some((folder, name)) if !own.is_symlink() => {
                    folders.entry(folder.to_owned()).or_insert_with(|| real_path(folder)).join(name)
                }
                _ => real_path(own),
            })
        })
    }

    /// Whether this names a copy of one of the files, such as `keys.toml.new`, or an editor's
    /// `.exeat.toml.swp` and `exeat.toml~`.
    fn is_copy(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().as_bytes();
        let bare = name.strip_prefix(b".").or(name.strip_prefix(b"#")).unwrap_or(name);
        let originals = self.named.iter().filter(|path| path.parent() == file.parent());
        let mut originals = originals.filter_map(|path| path.extension().and(path.file_name()));
        originals.any(|original| {
            let rest = bare.strip_prefix(original.as_bytes());
            rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
        })
    }
}

/// Resolves the links in a path, whose end need not exist.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let rest = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.iter().chain(rest).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}
