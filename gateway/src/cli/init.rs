//! `exeat init`: creates a deployment's files.

mod from_client;

use std::{
    fs,
    path::{Path, PathBuf},
};

use exeat_base::{
    Deployment, Error, Result,
    deployment::{POLICY_FILE, read_key, save_public_key, save_signing_key},
};
use exeat_ledger::{Ledger, SigningKey, files, random_hex};
use exeat_policy::POLICY_SCHEMA;
use exeat_sources::Signer;

use super::say;
use crate::identity::KeyFile;

const FIRST_SEGMENT: &str = "00000000000000000000.jsonl";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The data folder. It can be left out if --data names it
    dir: Option<PathBuf>,
    /// Put the servers in a client's settings behind the gateway, and print its new settings
    ///
    /// FILE is that of Claude Desktop, Claude Code, Cursor or VS Code. It is left as it is.
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// With --from: the port to listen on. Metrics get the next one
    #[arg(long, requires = "from", default_value = "8750", value_parser = clap::value_parser!(u16).range(1..65535))]
    port: u16,
}

pub(super) async fn run(
    policy: Option<&Path>,
    data: Option<PathBuf>,
    Arguments { dir, from, port }: Arguments,
) -> Result<()> {
    let Some(dir) = dir.or(data) else {
        let message = "name the deployment's folder\n\nUsage: exeat init <DIR>\n";
        clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
    };
    let deployment = Deployment::find(policy, Some(&dir))?;
    let home = deployment.home.display();
    if let Some(settings) = from {
        return from_client::run(&deployment, &settings, port).await;
    } else if ledger_files(&deployment).iter().all(|path| is_taken(path)) {
        return say(&format!("There is a deployment in {home} already, and it stays as it is."));
    }
    create(&deployment, include_str!("init.toml"))?;
    say(&format!(
        "Created a deployment in {home}. Give ledger.pub to your auditor now, and keep secrets/ private.\n\n\
         Next, in that folder:\n  \
         1. Name a source, its tools and a catalogue in {}; exeat draft writes a first version\n  \
         2. exeat key mint --tenant T --agent A --user U --role R --catalogue C\n  \
         3. exeat check\n  \
         4. exeat serve",
        policy.unwrap_or(POLICY_FILE.as_ref()).display()
    ))
}

/// Keeps a policy, agents' keys and pseudonym key that are there already, and never replaces a
/// ledger or its keys. It finishes what an earlier run began.
pub(super) fn create(deployment: &Deployment, policy: &str) -> Result<()> {
    fs::create_dir_all(&deployment.home).map_err(Error::file("create", &deployment.home))?;
    let _lock = files::lock_dir(&deployment.home).map_err(Error::cannot("lock the deployment"))?;
    // The key gets its name last, and nothing can write to the ledger until then.
    let waiting_key = deployment.signing_key_path().with_added_extension("first");
    let key = interrupted_key(deployment, &waiting_key);
    if key.is_some() {
        files::remove(&deployment.ledger().join(FIRST_SEGMENT))?;
    } else if let Some(path) = ledger_files(deployment).iter().find(|path| is_taken(path)) {
        return Err(Error::new(format!("{} is there already", path.display())).help(
            "if this deployment's ledger cannot go on, `exeat ledger succeed` starts a new one",
        ));
    }
    files::create_private_dir(&deployment.secrets())?;
    add(&deployment.policy, policy, 0o644)?;
    add(&deployment.home.join("exeat.schema.json"), &POLICY_SCHEMA, 0o644)?;
    add(&deployment.pseudonym_key_path(), &(random_hex::<32>() + "\n"), 0o600)?;
    if !deployment.keys_path().exists() {
        KeyFile::create(&deployment.keys_path())?;
    }
    Signer::create(&deployment.home)?;
    let key = key.unwrap_or_else(SigningKey::generate);
    save_signing_key(&waiting_key, &key)?;
    save_public_key(&deployment.public_key(), key.verifier())?;
    Ledger::create(&deployment.ledger(), &key)?;
    Ok(files::rename(&waiting_key, &deployment.signing_key_path())?)
}

/// The key of a run that got as far as `ledger.pub`, and not to its end.
fn interrupted_key(deployment: &Deployment, waiting_key: &Path) -> Option<SigningKey> {
    let key: SigningKey = read_key(waiting_key).ok()?;
    let is_ours = deployment.volume().is_ok_and(|volume| volume.key == *key.verifier());
    (is_ours && !is_taken(&deployment.signing_key_path())).then_some(key)
}

fn ledger_files(deployment: &Deployment) -> [PathBuf; 3] {
    [deployment.ledger(), deployment.public_key(), deployment.signing_key_path()]
}

/// A new volume that is mounted as the ledger's folder counts as empty.
fn is_taken(path: &Path) -> bool {
    let holds_any = |names: Vec<String>| names.iter().any(|name| name != "lost+found");
    path.symlink_metadata().is_ok() && files::names(path).map_or(true, holds_any)
}

/// Writes a file unless there is one, or a link that stands for one.
fn add(path: &Path, text: &str, mode: u32) -> Result<()> {
    if path.symlink_metadata().is_err() {
        files::replace(path, text.as_bytes(), mode)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use exeat_policy::Policy;

    fn parse(text: &str) -> exeat_base::Result<Policy> {
        Policy::parse(text, "exeat.toml".as_ref())
    }

    #[test]
    fn the_first_policy_loads_with_and_without_its_examples() {
        let template = include_str!("init.toml");
        let (head, commented) = template.split_at(template.find("# [sources").unwrap());
        let text = format!("{head}{}", format!("\n{commented}").replace("\n# ", "\n"));
        assert!(parse(&text).unwrap().catalogues["analyst"].tools.contains_key("list_bookings"));
        assert!(parse(template).unwrap().tools.is_empty());
    }
}
