//! The function's HTTP client. It replaces the SDK's, which slows every cold start: that client parses the
//! system's certificates, and its default TLS provider gathers entropy for tens of milliseconds.

use std::sync::Arc;
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::TokioExecutor;
use rustls::crypto::ring::kx_group;
use rustls::{ClientConfig, RootCertStore};

use super::ca_bundle::CaBundle;

#[derive(Debug, Clone)]
struct Connector(Client<HttpsConnector<connect::HttpConnector>, SdkBody>);

/// Returns a client that trusts the PEM file `ca_bundle` or, without one, the compiled-in Mozilla roots.
pub(super) fn client(ca_bundle: Option<&str>) -> anyhow::Result<SharedHttpClient> {
    let roots = match ca_bundle {
        None => RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() },
        Some(file) => CaBundle::read(file.as_ref(), "AWS_CA_BUNDLE")?.roots,
    };
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, which docs/security.md states")]
    let mut provider = rustls::crypto::ring::default_provider();
    // The default begins with P-384, whose handshakes took a third of a cold start's CPU.
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let tls = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = connect::HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let https =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    let client = Client::builder(TokioExecutor::new())
        // Drop idle connections early. While Lambda freezes the environment, the client cannot see them close.
        .pool_idle_timeout(Duration::from_secs(50))
        // Otherwise each connection that has read a page of instances keeps a buffer of 400 KB.
        .http1_max_buf_size(64 * 1024)
        .build(https);
    let connector = SharedHttpConnector::new(Connector(client));
    Ok(http_client_fn(move |_, _| connector.clone()))
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let response = client.request(request).await.map_err(|error| ConnectorError::io(error.into()))?;
            let (head, body) = response.into_parts();
            let body = read_whole(body).await.map_err(|error| ConnectorError::io(error.into()))?;
            HttpResponse::try_from(http::Response::from_parts(head, SdkBody::from(body)))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

/// The SDK would keep every piece and then copy them all, and so hold a page of instances twice.
async fn read_whole(body: Incoming) -> hyper::Result<Vec<u8>> {
    let append = async |mut whole: Vec<u8>, piece: Bytes| {
        whole.extend_from_slice(&piece);
        Ok(whole)
    };
    body.into_data_stream().try_fold(Vec::new(), append).await
}
