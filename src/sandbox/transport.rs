//! Carries a request to the account and its reply back, in process or over HTTP, and applies injected faults
//! on the way.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::behavior_version::BehaviorVersion;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::retry::RetryConfig;
use aws_types::SdkConfig;
use aws_types::region::Region;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::wire::{self, Answer, Refusal};
use super::{Call, Effect, OPERATOR, Outcome, REGION, Sandbox};

/// No simulated service takes a larger request.
const LARGEST_REQUEST: usize = 16 << 20;

/// The state of one Lambda execution environment, shared between the pump and the calls that the environment
/// makes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub invocation: Option<u64>,
    /// The greatest [`Message::depth`](super::Message::depth) in the batch that is being processed.
    pub depth: u32,
    pub killed: bool,
}

/// One caller's connection to the account.
#[derive(Clone, Debug)]
pub struct Line {
    sandbox: Sandbox,
    caller: Arc<str>,
    activity: Arc<Mutex<Activity>>,
}

async fn wait(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

impl Line {
    pub fn new(sandbox: &Sandbox, caller: &str) -> Self {
        Self { sandbox: sandbox.clone(), caller: caller.into(), activity: Arc::default() }
    }

    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn sdk_config(&self) -> SdkConfig {
        let connector = SharedHttpConnector::new(self.clone());
        let credentials = Credentials::new("sandbox", "sandbox", None, None, "sandbox");
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::from_static(REGION))
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .retry_config(RetryConfig::standard())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .sleep_impl(TokioSleep::new())
            .time_source(self.sandbox.clone())
            .build()
    }

    async fn exchange(&self, request: http::Request<Bytes>) -> io::Result<http::Response<String>> {
        let service = wire::signed_for(&request).unwrap_or("an unsigned request");
        let (action, (answer, fault)) = match wire::decode(service, &request) {
            Ok((action, params)) => {
                let call = Call {
                    time: self.sandbox.now(),
                    caller: self.caller.to_string(),
                    invocation: self.activity().invocation,
                    service: service.to_owned(),
                    write: !["Describe", "List", "Get", "BatchGet", "Query"]
                        .iter()
                        .any(|v| action.starts_with(v)),
                    action: action.clone(),
                    params,
                    outcome: Outcome::NeverArrived,
                    fault: None,
                };
                (action, self.carry(call).await?)
            }
            Err(refusal) => (String::new(), (Err(refusal), None)),
        };
        let request_id = self.sandbox.account().uuid();
        let mut response = wire::encode(service, &action, answer, &request_id);
        if let Some(Effect::Reply(body)) = fault {
            *response.body_mut() = body;
        }
        Ok(response)
    }

    async fn carry(&self, mut call: Call) -> io::Result<(Answer, Option<Effect>)> {
        let one_way = self.sandbox.account().conditions.latency / 2;
        wait(one_way).await;
        self.halt_if_killed().await;
        let fault = self.sandbox.account().fault_for(&call);
        call.fault = fault.clone();
        if let Some(Effect::Delay(delay)) = fault {
            wait(delay).await;
            self.halt_if_killed().await;
        }

        call.time = self.sandbox.now();
        let arrives = !matches!(fault, Some(Effect::Hang | Effect::KillBefore));
        let answer = arrives.then(|| self.land(&mut call));
        self.activity().killed |= matches!(fault, Some(Effect::KillBefore | Effect::KillAfter));
        if call.write {
            self.sandbox.stir();
        }
        self.sandbox.record(call);

        let Some(answer) = answer else { return std::future::pending().await };
        if let Some(Effect::DelayReply(delay)) = fault {
            wait(delay).await;
        }
        wait(one_way).await;
        self.halt_if_killed().await;
        match fault {
            Some(Effect::DropReply) => Err(io::ErrorKind::ConnectionReset.into()),
            _ => Ok((answer, fault)),
        }
    }

    /// Hangs for ever if the invocation was killed, so that it makes no more calls and gets no more replies
    /// before the pump drops it.
    async fn halt_if_killed(&self) {
        if self.activity().killed {
            std::future::pending().await
        }
    }

    fn land(&self, call: &mut Call) -> Answer {
        if matches!(call.fault, Some(Effect::Reply(_))) {
            call.outcome = Outcome::Ignored;
            return Ok(serde_json::json!({}));
        }
        let activity = *self.activity();
        let depth = activity.invocation.map_or(1, |_| activity.depth + 1);
        let mut account = self.sandbox.account();
        let throttled = account.over_rate_limit(call).then_some(&Effect::Throttle);
        let injected: Option<Refusal> = throttled.or(call.fault.as_ref()).and_then(|e| e.refusal(call));
        let ignored = call.write && call.fault == Some(Effect::NeverTake);
        account.pretending = ignored;
        let earlier_events = account.events.len();
        let answer = injected.map_or_else(|| account.answer(call, depth), Err);
        account.pretending = false;
        if let Some(event) = account.cloudtrail_event(call, &answer) {
            account.events.insert(earlier_events, event);
        }
        call.outcome = match &answer {
            Ok(_) if ignored => Outcome::Ignored,
            Ok(_) => Outcome::Done,
            Err(refusal) => Outcome::Failed(refusal.code.clone()),
        };
        answer
    }
}

impl HttpConnector for Line {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let line = self.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|e| ConnectorError::user(e.into()))?;
            let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
            let response = line.exchange(request).await.map_err(|e| ConnectorError::io(e.into()))?;
            HttpResponse::try_from(response.map(SdkBody::from)).map_err(|e| ConnectorError::user(e.into()))
        })
    }
}

impl TimeSource for Sandbox {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Sandbox::now(self).as_duration().unsigned_abs()
    }
}

impl Sandbox {
    /// Configuration for SDK clients that reach this account in process, as the identity `caller` (an ARN).
    pub fn sdk_config(&self, caller: &str) -> SdkConfig {
        Line::new(self, caller).sdk_config()
    }

    /// Serves the account over HTTP until the future is dropped. It accepts any credentials.
    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let (stream, _) = listener.accept().await?;
            let sandbox = self.clone();
            let service = hyper::service::service_fn(move |request| sandbox.clone().respond(request));
            connections.spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
            );
            while connections.try_join_next().is_some() {}
        }
    }

    async fn respond(self, request: http::Request<Incoming>) -> io::Result<http::Response<String>> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, LARGEST_REQUEST).collect().await.map_err(io::Error::other)?;
        Line::new(&self, OPERATOR).exchange(http::Request::from_parts(head, body.to_bytes())).await
    }
}
