//! The documents that one stretch of work has read. None outlives it.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell};

use super::run::Run;
use crate::aws::{Failure, Parameter, Undecrypted};
use crate::declare::Documents;

/// Up to this many instances, asking for their documents by name is no dearer than a list.
const FEW: usize = 20;

/// The listing stops once it holds this much text. Ten thousand documents can come to 80 MB.
const LISTED_BYTES: usize = 4 << 20;

/// A document's text, or why it cannot be had.
type Text = Result<String, String>;

pub(super) struct Library<'a> {
    run: &'a Run<'a>,
    pub opened: Timestamp,
    shared: OnceCell<Documents>,
    listing: Mutex<Listing>,
}

/// The instances' own documents, as far as they have been listed.
#[derive(Default)]
struct Listing {
    texts: BTreeMap<String, Text>,
    bytes: usize,
    token: Option<String>,
    is_whole: bool,
}

impl<'a> Library<'a> {
    pub fn open(run: &'a Run<'a>) -> Self {
        Self { run, opened: run.now(), shared: OnceCell::new(), listing: Mutex::default() }
    }

    fn parse(&self, parameters: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Text>)>) -> Documents {
        let (mut documents, prefix) = (Documents::default(), &self.run.settings.prefix);
        for (name, text) in parameters {
            match text.borrow() {
                Ok(text) => documents.insert(prefix, name.as_ref(), text),
                Err(why) => documents.insert_unreadable(prefix, name.as_ref(), why),
            }
        }
        documents
    }

    async fn under(&self, path: &str) -> Result<Documents, Failure> {
        let parameters =
            self.run.aws.each_parameter_under(&format!("{}/{path}", self.run.settings.prefix)).await?;
        Ok(self.parse(parameters.into_iter().map(texts)))
    }

    /// The shared documents together with `own`, or the operator's local documents.
    async fn with_shared(
        &self,
        own: impl Future<Output = Result<Documents, Failure>>,
    ) -> Result<Documents, Failure> {
        if let Some(local) = self.run.options.documents {
            return Ok(local.clone());
        }
        let (shared, own) = tokio::join!(self.shared.get_or_try_init(|| self.under("shared")), own);
        let mut documents = shared?.clone();
        documents.extend(own?);
        Ok(documents)
    }

    pub async fn for_cluster(&self, cluster: &str) -> Result<Documents, Failure> {
        self.with_shared(self.under(&format!("clusters/{cluster}"))).await
    }

    pub async fn for_instances(&self, ids: &[String]) -> Result<Documents, Failure> {
        self.with_shared(self.own(ids)).await
    }

    pub async fn for_all_instances(&self) -> Result<Documents, Failure> {
        self.with_shared(self.under("instances")).await
    }

    /// Both calls give ten documents at a time. Listing is far cheaper where few instances have a
    /// document, so it is tried for as many calls as asking by name would take.
    async fn own(&self, ids: &[String]) -> Result<Documents, Failure> {
        let folder = format!("{}/instances", self.run.settings.prefix);
        let mut listing = self.listing.lock().await;
        let mut pages = if ids.len() > FEW { ids.len().div_ceil(10) } else { 0 };
        while pages > 0 && !listing.is_whole && listing.bytes < LISTED_BYTES {
            let page = self.run.aws.parameter_page(&folder, listing.token.clone()).await?;
            listing.bytes += page.items.iter().flatten().map(|parameter| parameter.text.len()).sum::<usize>();
            listing.texts.extend(page.items.into_iter().map(texts));
            listing.is_whole = page.next.is_none();
            listing.token = page.next;
            pages -= 1;
        }
        let names = ids.iter().map(|id| format!("{folder}/{id}"));
        let (listed, unlisted): (Vec<_>, Vec<_>) = names.partition(|name| listing.texts.contains_key(name));
        let mut documents = self.parse(listed.iter().map(|name| (name, &listing.texts[name])));
        if !listing.is_whole {
            documents
                .extend(self.parse(self.run.aws.each_parameter(&unlisted).await?.into_iter().map(texts)));
        }
        Ok(documents)
    }
}

fn texts(read: Result<Parameter, Undecrypted>) -> (String, Text) {
    match read {
        Ok(parameter) => (parameter.name, Ok(parameter.text)),
        Err(undecrypted) => (undecrypted.name.clone(), Err(undecrypted.message())),
    }
}
