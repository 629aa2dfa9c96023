//! The SDK's configuration at an operator's desk, and who the operator is.

use std::time::Duration;

use anyhow::Context;
use aws_config::identity::IdentityCache;
use aws_config::{BehaviorVersion, Region};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};

use super::{Api, Aws, Failure, SdkConfig};

/// The SDK's whole default chain: variables, profiles, SSO and credential processes, which get
/// `patience` to answer. `ca_bundle` names a PEM file of more roots to trust.
pub async fn operator_config(
    profile: Option<&str>,
    region: Option<&str>,
    ca_bundle: Option<&str>,
    patience: Duration,
) -> anyhow::Result<SdkConfig> {
    let mut roots = TrustStore::default();
    if let Some(file) = ca_bundle {
        roots.add_pem_certificate(std::fs::read(file).context("AWS_CA_BUNDLE must name a PEM file")?);
    }
    let tls = TlsContext::builder().with_trust_store(roots).build()?;
    // Only a connector built by hand heeds HTTPS_PROXY.
    let client = Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).tls_context(tls.clone()).build()
    });
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(client)
        .identity_cache(IdentityCache::lazy().load_timeout(patience).build());
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    Ok(loader.load().await)
}

impl Aws {
    /// The caller's account and ARN.
    pub async fn caller(&self) -> Result<(String, String), Failure> {
        let request = aws_sdk_sts::Client::new(&self.shared.config).get_caller_identity();
        let output = self.call(Api::GetCallerIdentity, || request.clone().send()).await?;
        Ok((output.account.unwrap_or_default(), output.arn.unwrap_or_default()))
    }
}
