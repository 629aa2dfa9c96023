//! Every call to AWS. `SdkConfig` is the only SDK type that other modules see.

mod access_policies;
mod api;
mod budget;
mod ca_bundle;
mod cloudformation;
mod cluster_access;
mod dynamodb;
mod ec2;
mod ec2_types;
mod ec2_write;
mod eks;
mod eventbridge;
mod failure;
mod function_config;
mod health;
mod https;
mod iam;
#[cfg(feature = "cli")]
mod operator_config;
mod organizations;
mod pace;
mod parameter_versions;
mod profile;
mod reply;
mod rest;
mod roles;
mod security_hub;
mod sns;
mod spoke;
mod sqs;
mod ssm;
mod store;
mod sts;
#[cfg(feature = "cli")]
mod trails;
mod trust;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_smithy_async::time::SharedTimeSource;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::DateTime;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
pub use aws_types::SdkConfig;
use jiff::Timestamp;

pub use self::api::Api;
pub use self::budget::{ACCESS_POLLERS, EVENT_POLLERS, Pace};
pub use self::ec2::{FILTER_VALUES, Selection};
pub use self::eks::EntryAddress;
pub use self::eventbridge::BusEvent;
pub use self::failure::{Failure, Fault};
pub use self::function_config::function_config;
#[cfg(feature = "cli")]
pub use self::operator_config::{in_region, operator_config};
pub use self::pace::Hurry;
pub use self::profile::{Profile, SignIn};
pub use self::roles::RoleFinder;
pub use self::sns::Notification;
pub use self::spoke::Entrance;
pub use self::ssm::{Parameter, Sealing, Undecrypted};
pub use self::store::{Item, Key, Rows, Stored, Unreadable};
#[cfg(feature = "cli")]
pub use self::trails::Trails;
use crate::model::Settings;

const ATTEMPTS: u32 = 3;

/// The three kinds of call that undrift makes. They share connections, and each clone has its own deadline.
#[derive(Clone)]
pub struct Clients {
    pub aws: Aws,
    pub writer: Writer,
    pub hub: Hub,
}

/// Changes instances and access entries.
#[derive(Clone)]
pub struct Writer(Aws);

/// Calls undrift's own services: the table, the queues, the topic and Parameter Store.
///
/// A member account's `Hub` also has that account's namespace in the table.
#[derive(Clone)]
pub struct Hub(Aws, Option<Rc<str>>);

/// Reads the managed account and Region.
#[derive(Clone)]
pub struct Aws {
    shared: Rc<Shared>,
    deadline: Timestamp,
    pacing: Rc<pace::Pacing>,
    may_batch_writes: bool,
}

struct Shared {
    config: SdkConfig,
    clock: SharedTimeSource,
    random: RefCell<fastrand::Rng>,
    call_timeout: Duration,
    table: Option<String>,
    /// Holds the items in memory when no table is configured.
    memory: RefCell<store::Memory>,
    pacer: pace::Pacer,
    /// The last SendMessageBatch got no clear answer.
    was_send_unanswered: Cell<bool>,
    /// Set in a member account.
    spoke: Option<spoke::Spoke>,
    // Built on first use, since a cold start should pay only for the services that it calls.
    ec2: OnceCell<aws_sdk_ec2::Client>,
    eks: OnceCell<aws_sdk_eks::Client>,
    ssm: OnceCell<aws_sdk_ssm::Client>,
    sqs: OnceCell<aws_sdk_sqs::Client>,
    sts: OnceCell<aws_sdk_sts::Client>,
    sns: OnceCell<aws_sdk_sns::Client>,
    dynamodb: OnceCell<aws_sdk_dynamodb::Client>,
    eventbridge: OnceCell<aws_sdk_eventbridge::Client>,
    security_hub: OnceCell<Result<rest::RestClient, String>>,
}

/// One page of a list, and the token for the next page.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T> Page<T> {
    pub fn new(items: Vec<T>, next: Option<String>) -> Self {
        Self { items, next: next.filter(|token| !token.is_empty()) }
    }

    /// Reads every page. An empty page may still have a next token.
    pub async fn all(read: impl AsyncFn(Option<String>) -> Result<Self, Failure>) -> Result<Vec<T>, Failure> {
        let mut page = read(None).await?;
        let mut items = page.items;
        while page.next.is_some() {
            page = read(page.next).await?;
            items.append(&mut page.items);
        }
        Ok(items)
    }
}

impl Shared {
    fn new(config: SdkConfig, settings: &Settings, seed: u64) -> Self {
        Self {
            clock: config.time_source().unwrap_or_default(),
            config,
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            call_timeout: settings.call_timeout,
            table: settings.table.clone(),
            memory: RefCell::default(),
            pacer: pace::Pacer::new(settings),
            was_send_unanswered: Cell::new(false),
            spoke: None,
            sts: OnceCell::new(),
            ec2: OnceCell::new(),
            eks: OnceCell::new(),
            ssm: OnceCell::new(),
            sqs: OnceCell::new(),
            sns: OnceCell::new(),
            dynamodb: OnceCell::new(),
            eventbridge: OnceCell::new(),
            security_hub: OnceCell::new(),
        }
    }
}

impl Clients {
    /// The clock is the config's time source, and all randomness comes from `seed`.
    pub fn new(config: &SdkConfig, settings: &Settings, seed: u64) -> Self {
        // Turn off the SDK's retries and timeouts. undrift has its own, so that each attempt is paced and
        // ends by the deadline.
        let config = config
            .to_builder()
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        let shared = Shared::new(config, settings, seed);
        Self::of(Aws {
            shared: Rc::new(shared),
            deadline: Timestamp::MAX,
            pacing: pace::Pacing::new(Pace::Alone, None, None),
            may_batch_writes: true,
        })
    }

    fn of(aws: Aws) -> Self {
        Self { writer: Writer(aws.clone()), hub: aws.hub(), aws }
    }

    pub fn until(&self, deadline: Timestamp) -> Self {
        Self::of(self.aws.until(deadline))
    }

    /// Returns clients that write table items one by one. An operator's role need not allow BatchWriteItem.
    pub fn without_batch_writes(&self) -> Self {
        Self::of(Aws { may_batch_writes: false, ..self.aws.clone() })
    }

    pub fn paced(&self, pace: Pace) -> Self {
        self.paced_until(pace, None)
    }

    /// Returns clients that wait for the share only until `patience_ends`. After that they refuse the work that
    /// it has no room for, which the caller must hand on.
    pub fn paced_until(&self, pace: Pace, patience_ends: Option<Timestamp>) -> Self {
        Self::of(Aws {
            pacing: pace::Pacing::new(pace, self.hub.member(), patience_ends),
            ..self.aws.clone()
        })
    }
}

impl Writer {
    pub fn until(&self, deadline: Timestamp) -> Self {
        Self(self.0.until(deadline))
    }
}

impl Hub {
    pub fn time_left(&self) -> Duration {
        self.0.time_left()
    }

    pub fn until(&self, deadline: Timestamp) -> Self {
        Self(self.0.until(deadline), self.1.clone())
    }

    /// Returns the id of the member account whose items and messages this handles.
    pub fn member(&self) -> Option<&str> {
        self.1.as_deref()?.split('/').next()
    }
}

impl Aws {
    /// Returns a client whose calls all end by `deadline`.
    pub fn until(&self, deadline: Timestamp) -> Self {
        Self { deadline: deadline.min(self.deadline), ..self.clone() }
    }

    /// Returns the hub's own services, with this client's deadline and pace.
    fn hub(&self) -> Hub {
        match &self.shared.spoke {
            Some(spoke) => {
                Hub(Self { shared: spoke.home.clone(), ..self.clone() }, Some(spoke.namespace.clone()))
            }
            None => Hub(self.clone(), None),
        }
    }

    pub fn region(&self) -> &str {
        self.shared.config.region().map_or("", AsRef::as_ref)
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::try_from(self.shared.clock.now()).expect("the clock is within years -9999 to 9999")
    }

    pub fn time_left(&self) -> Duration {
        self.now().duration_until(self.deadline).try_into().unwrap_or_default()
    }

    pub fn nonce(&self) -> String {
        format!("{:012x}", self.shared.random.borrow_mut().u64(..1 << 48))
    }

    /// Sleeps for a random time between half of `wait` and all of it, so that competing invocations do not
    /// retry together.
    pub async fn dither(&self, wait: Duration) {
        let part = 0.5 + self.shared.random.borrow_mut().f64() / 2.0;
        tokio::time::sleep(wait.mul_f64(part).min(self.time_left())).await;
    }

    async fn call<T, E, F>(&self, api: Api, send: impl Fn() -> F) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    {
        let (attempts, timeout) = self.patience(api);
        let (mut attempt, mut may_have_landed) = (1, false);
        let result = loop {
            let began = self.now();
            let result = self.call_within(api, timeout, &send).await;
            // Waiting out one member's trouble would keep a poller from the others, so its message is tried again.
            // Work under a cluster's lease is the exception, since it may be half done.
            let is_slow = |failure: &Failure| match failure.fault {
                Fault::Throttled => !self.pacing.is_hurried(api),
                fault => fault == Fault::Unavailable && self.now() >= began + timeout,
            };
            match result {
                Err(failure) if self.shared.spoke.is_some() && self.may_hand_on() && is_slow(&failure) => {
                    break Err(Failure {
                        may_have_landed: may_have_landed || failure.may_have_landed,
                        ..failure
                    });
                }
                Err(failure) if failure.is_worth_repeating() && attempt < attempts => {
                    let base = if failure.fault == Fault::Throttled { 500 } else { 50 };
                    self.dither(Duration::from_millis(base << attempt)).await;
                    attempt += 1;
                    may_have_landed |= failure.may_have_landed;
                }
                Err(failure) if may_have_landed => break Err(Failure { may_have_landed, ..failure }),
                result => break result,
            }
        };
        self.shared.spoke.iter().for_each(|spoke| spoke.note(api, result.as_ref().err(), self.now()));
        result
    }

    /// Returns how many attempts a call gets, and the time for each.
    fn patience(&self, api: Api) -> (u32, Duration) {
        let is_ailing = self.shared.spoke.as_ref().is_some_and(|spoke| spoke.is_ailing(api, self.now()));
        if is_ailing { (1, spoke::SHORT_TRY) } else { (ATTEMPTS, self.shared.call_timeout) }
    }

    async fn call_once<T, E, F>(&self, api: Api, send: impl Fn() -> F) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    {
        self.call_within(api, self.patience(api).1, send).await
    }

    async fn call_within<T, E, F>(
        &self,
        api: Api,
        timeout: Duration,
        send: impl Fn() -> F,
    ) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    {
        self.enter_within(timeout).await?;
        self.admit(api).await?;
        let timeout = timeout.min(self.time_left());
        if timeout.is_zero() {
            return Err(Failure::out_of_time(api));
        }
        let failure = match tokio::time::timeout(timeout, Box::pin(send())).await {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(error)) => Failure::of(api, &error),
            Err(_) => Failure::new(api, Fault::Unavailable, format!("no answer in {timeout:.1?}")),
        };
        if failure.fault == Fault::Throttled {
            self.shared.pacer.back_off(api);
        }
        Err(failure)
    }
}

fn timestamp(time: Option<&DateTime>) -> Timestamp {
    time.and_then(|time| Timestamp::from_nanosecond(time.as_nanos()).ok()).unwrap_or(Timestamp::UNIX_EPOCH)
}
