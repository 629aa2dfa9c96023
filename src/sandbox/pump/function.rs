//! Lambda: execution environments, and one invocation from start to end.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use aws_types::SdkConfig;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use serde_json::Value;

use crate::sandbox::transport::{Activity, Line};
use crate::sandbox::{FUNCTION, Queue, Sandbox, Stack};

#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    /// Counted from 1, as in [`Call::invocation`](crate::sandbox::Call::invocation).
    pub number: u64,
    /// None for a direct invocation.
    pub queue: Option<Queue>,
    pub payload: Value,
    pub ending: Ending,
    pub start: Timestamp,
    pub end: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Answered(Value),
    Failed(String),
    TimedOut,
    Killed,
}

impl Invocation {
    pub fn answer(&self) -> Option<&Value> {
        match &self.ending {
            Ending::Answered(answer) => Some(answer),
            _ => None,
        }
    }
}

type Handler = Box<dyn Fn(Value, Timestamp) -> LocalBoxFuture<'static, Result<Value, String>>>;

/// An execution environment.
struct Slot {
    line: Line,
    handler: Handler,
}

pub struct Function {
    sandbox: Sandbox,
    timeout: std::time::Duration,
    cold_start: Box<dyn Fn(SdkConfig) -> Handler>,
    warm: RefCell<Vec<Slot>>,
    invocations: Cell<u64>,
}

impl Function {
    pub fn new<H>(
        sandbox: &Sandbox,
        stack: &Stack,
        factory: impl Fn(SdkConfig, &BTreeMap<String, String>) -> H + 'static,
    ) -> Self
    where
        H: AsyncFn(Value, Timestamp) -> Result<Value, String> + 'static,
    {
        let environment = stack.environment.clone();
        let cold_start = move |config| -> Handler {
            let handler = Rc::new(factory(config, &environment));
            Box::new(move |payload, deadline| {
                let handler = Rc::clone(&handler);
                async move { handler(payload, deadline).await }.boxed_local()
            })
        };
        Self {
            sandbox: sandbox.clone(),
            timeout: stack.timeout,
            cold_start: Box::new(cold_start),
            warm: RefCell::default(),
            invocations: Cell::new(0),
        }
    }

    pub async fn invoke(&self, queue: Option<Queue>, payload: Value, depth: u32) -> Invocation {
        let slot = self.warm.borrow_mut().pop().unwrap_or_else(|| {
            let line = Line::new(&self.sandbox, FUNCTION);
            Slot { handler: (self.cold_start)(line.sdk_config()), line }
        });
        self.invocations.update(|count| count + 1);
        let (number, start) = (self.invocations.get(), self.sandbox.now());
        *slot.line.activity() = Activity { invocation: Some(number), depth, killed: false };

        let mut work = (slot.handler)(payload.clone(), start + self.timeout);
        let watched = poll_fn(|context| {
            let progress = work.poll_unpin(context);
            if slot.line.activity().killed {
                return Poll::Ready(Ending::Killed);
            }
            progress.map(|result| result.map_or_else(Ending::Failed, Ending::Answered))
        });
        let ending = tokio::select! {
            biased;
            () = tokio::time::sleep(self.timeout) => Ending::TimedOut,
            ending = watched => ending,
        };
        match ending {
            Ending::TimedOut | Ending::Killed => slot.line.activity().killed = true,
            _ => self.warm.borrow_mut().push(slot),
        }
        Invocation { number, queue, payload, ending, start, end: self.sandbox.now() }
    }
}
