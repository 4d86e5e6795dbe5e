//! `exeat init DIR --from FILE`: a deployment that observes the servers in a client's settings.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use exeat_authoring::import::{ClientSettings, Server};
use exeat_base::{
    Deployment, Error, Result,
    text::{count, list},
};
use exeat_core::FailureKind;
use exeat_ledger::files;
use exeat_policy::{Effect, Grant, Observation, Owner, Policy, accepted_tools, is_user};
use exeat_sources::{Finding, Sources};
use serde_json::Value;

use crate::{
    admin::{Order, carry_out},
    cli::{note, say},
};

const CATALOGUE: &str = "all";
const KEY_FILE: &str = "client.key";

pub(super) async fn run(deployment: &Deployment, file: &Path, port: u16) -> Result<()> {
    let mut settings = ClientSettings::read(file)?;
    if deployment.policy.exists() {
        return Err(Error::new(format!("{} is there already", deployment.policy.display()))
            .help("name a new folder; `exeat draft` adds a server to a policy that exists"));
    }
    let policy =
        |settings: &ClientSettings, withheld: &[String]| settings.policy(port, CATALOGUE, withheld);
    Policy::parse(&policy(&settings, &[]), &deployment.policy)?;
    super::create(deployment, &policy(&settings, &[]))?;
    for (name, value) in settings.servers.iter().flat_map(|server| &server.secrets) {
        files::replace(&deployment.secrets().join(name), value.as_bytes(), 0o600)?;
    }

    note(&format!("Asking {} for their tools.", count(settings.servers.len(), "server")));
    let turned_down = ask_servers(deployment).await?;
    for Server { name, secrets, .. } in settings.leave_in_client(&turned_down) {
        secrets
            .iter()
            .try_for_each(|(file, _)| std::fs::remove_file(deployment.secrets().join(file)))
            .map_err(Error::cannot(format_args!("remove the secrets of `{name}`")))?;
    }
    let accepted = accepted_tools(&deployment.home)?;
    let accepted = accepted.values().flat_map(|tools| tools.values());
    let withheld: Vec<_> =
        accepted.filter(|it| it.effect == Effect::Irreversible).map(|it| it.name.clone()).collect();
    files::replace(&deployment.policy, policy(&settings, &withheld).as_bytes(), 0o644)?;
    let tools = Policy::load(deployment)?.tools.len();

    let user = whoami::username().ok().filter(|user| is_user(user)).unwrap_or("me".into());
    let grant = Grant {
        agent: settings.client.into(),
        user,
        catalogue: CATALOGUE.into(),
        ..Grant::default()
    };
    let minted = carry_out(deployment, &Order::Mint(grant), Default::default()).await?;
    let (key, key_file) =
        (minted.get("key").and_then(Value::as_str), deployment.secrets().join(KEY_FILE));
    files::replace(&key_file, format!("{}\n", key.unwrap_or_default()).as_bytes(), 0o600)?;
    let program = lasting_program(deployment)?;
    let url = format!("http://127.0.0.1:{port}/mcp");
    say(&settings.through_gateway(
        &program.to_string_lossy(),
        &["connect", &url, "--key-file", &key_file.to_string_lossy()],
    ))?;

    for (name, why) in &settings.left_out {
        note(&format!(
            "warning: `{name}` stays in the client's settings, and is NOT recorded: {why}"
        ));
    }
    if !withheld.is_empty() {
        note(&format!(
            "These look irreversible, so they are under [withheld] in the policy: {}. One that you take out of there needs your approval for each call.",
            withheld.join(", ")
        ));
    }
    let secrets: usize = settings.servers.iter().map(|server| server.secrets.len()).sum();
    note(&format!(
        "Created a deployment in {home}, with {} of {}, and {} in secrets/.\n\
         Until {}, every call is recorded and passes UNFILTERED.\n\
         Of your shell's variables, the servers get only HOME and PATH. The client's own rules for them, such as \
         permissions, must be written again for `exeat`.\n\n\
         Next:\n  \
         1. Put the settings that were printed in the place of those in {}, which still holds your credentials\n  \
         2. cd {home} && exeat serve\n  \
         3. After some use, exeat draft --from-ledger writes the policy that keeps the rest in",
        count(tools, "tool"),
        list(settings.servers.iter().map(|server| &server.name)),
        count(secrets, "credential"),
        Observation::usual_last_day(),
        file.display(),
        home = deployment.home.display(),
    ));
    Ok(())
}

/// Returns a path at which the client can start this program. `uvx` and `pipx run` keep it in a
/// cache that may be emptied at any time, so in that case the deployment gets a copy.
fn lasting_program(deployment: &Deployment) -> Result<PathBuf> {
    let program = std::env::current_exe().map_err(Error::cannot("find this program"))?;
    // The search starts above ENV in ENV/bin/exeat, since uv marks its lasting environments too.
    if !program.ancestors().skip(3).any(|folder| folder.join("CACHEDIR.TAG").exists()) {
        return Ok(program);
    }
    let folder = deployment.home.join("bin");
    let copy = folder.join("exeat");
    files::create_private_dir(&folder)?;
    std::fs::copy(&program, &copy).map_err(Error::cannot("copy this program out of its cache"))?;
    Ok(copy)
}

/// Accepts the tools of the servers that answer. Returns those that want a sign-in, which only the
/// client has.
async fn ask_servers(deployment: &Deployment) -> Result<Vec<String>> {
    let policy = Policy::load(deployment)?;
    let sources = Sources::new(&policy, &deployment.home).map_err(|it| policy.report(it))?;
    sources.pins().create_file()?;
    // Each source's own start_timeout ends the wait.
    let findings = sources.try_all(Duration::from_hours(1), |_| Owner::default()).await;
    sources.close().await;
    let mut turned_down = Vec::new();
    for (name, finding) in findings {
        match finding {
            Finding::Unreachable(it)
                if matches!(it.kind, FailureKind::Unauthorized | FailureKind::Denied) =>
            {
                turned_down.push(name.into())
            }
            Finding::Unreachable(failure) => {
                note(&format!(
                    "warning: `{name}` is unavailable, and its tools join when it first answers: {failure}"
                ));
                failure
                    .quote
                    .iter()
                    .flat_map(|it| it.lines())
                    .for_each(|line| note(&format!("  | {line}")));
            }
            _ => {}
        }
    }
    sources.pins().accept_first_sight(&policy)?;
    Ok(turned_down)
}
