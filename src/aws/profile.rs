//! Reads what the SDK does not expose about a profile: its `ca_bundle`, and how its user signs in.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result};
use aws_config::profile::ProfileSet;
use aws_runtime::env_config::file::EnvConfigFiles;
use aws_types::os_shim_internal::{Env, Fs};
use futures_util::FutureExt;

/// The profile in use: the one given, or that of `AWS_PROFILE`, or the default one.
pub struct Profile {
    pub name: String,
    pub ca_bundle: Option<PathBuf>,
    /// `None` if the profile does not exist, or has no source of credentials that undrift recognises.
    pub sign_in: Option<SignIn>,
}

/// Where a profile's credentials come from. Each string names the profile that has the setting, which may be
/// a `source_profile`.
pub enum SignIn {
    /// A role with `mfa_serial`. The SDK ignores that setting, and so never asks for a code.
    Mfa,
    Sso(String),
    Login(String),
    Process(String),
    Keys(String),
}

impl Profile {
    /// Reads the AWS config and credentials files that the environment `variables` point to. A missing file
    /// counts as empty.
    pub fn read(given: Option<&str>, variables: &BTreeMap<String, String>) -> Result<Self> {
        let environment = Env::from(variables.clone().into_iter().collect::<HashMap<_, _>>());
        let given = given.map(|name| name.to_owned().into());
        // The SDK reads these files with blocking calls, so its future is ready at once.
        let profiles =
            aws_config::profile::load(&Fs::real(), &environment, &EnvConfigFiles::default(), given)
                .now_or_never()
                .context("the AWS config and credentials files were not read")?
                .context("the AWS config or credentials file cannot be read")?;
        let ca_bundle = profiles.get("ca_bundle").filter(|file| !file.is_empty()).map(|file| {
            match (file.strip_prefix("~/"), variables.get("HOME")) {
                (Some(rest), Some(home)) => PathBuf::from(home).join(rest),
                _ => file.into(),
            }
        });
        Ok(Self { name: profiles.selected_profile().into(), ca_bundle, sign_in: sign_in(&profiles) })
    }
}

/// Follows `source_profile` as the SDK does. The number of profiles bounds the walk, in case of a loop.
fn sign_in(profiles: &ProfileSet) -> Option<SignIn> {
    let mut name = profiles.selected_profile();
    for step in 0..profiles.profiles().count() {
        let profile = profiles.get_profile(name)?;
        let has = |key| profile.get(key).is_some();
        if step > 0 && has("aws_access_key_id") {
            return Some(SignIn::Keys(name.into()));
        }
        if has("role_arn") && has("mfa_serial") {
            return Some(SignIn::Mfa);
        }
        match profile.get("source_profile") {
            Some(source) if has("role_arn") && source != name => name = source,
            _ if has("sso_session") || has("sso_start_url") => return Some(SignIn::Sso(name.into())),
            _ if has("login_session") => return Some(SignIn::Login(name.into())),
            _ if has("credential_process") => return Some(SignIn::Process(name.into())),
            _ => return has("aws_access_key_id").then(|| SignIn::Keys(name.into())),
        }
    }
    None
}
