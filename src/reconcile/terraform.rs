//! Reads Terraform's documents from Parameter Store, where each instance and each entry has a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::Mutex;

use super::context::{Caller, Context};
use crate::aws::{Api, Failure, Parameter, Undecrypted};
use crate::batch::concurrently;
use crate::declare::terraform::{Name, TerraformDocuments, folder, parent};
use crate::model::Target;

/// For up to this many resources, their own folders are read at once, in one round trip.
const FEW: usize = 3;
/// One listing takes no more of an invocation than this.
const LISTING_TIME: Duration = Duration::from_secs(40);
/// The function's listing stops once it holds this much text.
const LISTED_BYTES: usize = 4 << 20;

type Read = Result<Parameter, Undecrypted>;

/// Keeps listings for one round of reads.
pub struct TerraformCache<'a> {
    cx: &'a Context<'a>,
    /// By the folder that was listed: that of all instances, or of a cluster.
    listings: Mutex<BTreeMap<String, Listing>>,
}

#[derive(Default)]
struct Listing {
    /// By the folder of the instance or entry.
    found: BTreeMap<String, Vec<Read>>,
    bytes: usize,
    token: Option<String>,
    is_whole: bool,
}

impl<'a> TerraformCache<'a> {
    pub fn new(cx: &'a Context<'a>) -> Self {
        Self { cx, listings: Mutex::default() }
    }

    fn prefix(&self) -> &str {
        &self.cx.settings().prefix
    }

    /// Returns the documents of these instances and entries.
    pub async fn of(&self, targets: &[Target]) -> Result<TerraformDocuments, Failure> {
        let mut by_parent = BTreeMap::<String, BTreeSet<String>>::new();
        for target in targets {
            by_parent.entry(parent(self.prefix(), target)).or_default().insert(folder(self.prefix(), target));
        }
        let mut documents = TerraformDocuments::default();
        for (parent, folders) in &by_parent {
            // A listing takes one call where Terraform declares little, and ten documents a call otherwise.
            let pages = match folders.len() {
                ..=FEW => 0,
                many if self.cx.caller == Caller::Operator => many,
                many => many.div_ceil(10),
            };
            if self.list(parent, pages).await? {
                let listings = self.listings.lock().await;
                let found = folders.iter().filter_map(|folder| listings[parent].found.get(folder));
                documents.extend(self.parse(found.flatten()));
                continue;
            }
            for read in
                concurrently(folders.iter().map(|folder| self.cx.hub.each_parameter_under(folder))).await
            {
                documents.extend(self.parse(&read?));
            }
        }
        Ok(documents)
    }

    /// Returns the documents of all instances, or of all entries of a cluster. `like` is one of them.
    pub async fn all(&self, like: &Target) -> Result<TerraformDocuments, Failure> {
        Ok(self.parse(&self.cx.hub.each_parameter_under(&parent(self.prefix(), like)).await?))
    }

    /// Returns the resources to check once a document has been written or deleted.
    pub async fn targets_of(&self, document: Name) -> Result<Vec<Target>, Failure> {
        let Target::Cluster(cluster) = &document.owner else { return Ok(vec![document.owner]) };
        let declared = self.parse(&self.cx.hub.each_parameter_under(&document.folder).await?);
        if !declared.targets().is_empty() {
            return Ok(declared.targets().into_iter().cloned().collect());
        }
        // The folder's name is a digest, so only the cluster can tell whose it was.
        let live = self.cx.aws.principals(cluster).await?.into_iter().flatten();
        let live = live.map(|principal| Target::Entry { cluster: cluster.clone(), principal });
        Ok(live.filter(|target| folder(self.prefix(), target) == document.folder).collect())
    }

    /// Returns whether one invocation has time to read the documents of this many instances.
    pub async fn can_read_instances(&self, count: usize) -> Result<bool, Failure> {
        let most = self.cx.aws.calls_in(Api::GetParametersByPath, LISTING_TIME);
        let parent = parent(self.prefix(), &Target::Sweep);
        Ok(self.list(&parent, count.min(most)).await? || count <= most / 2)
    }

    /// Lists up to `pages` more of a folder, and returns whether all of it has been listed.
    async fn list(&self, parent: &str, pages: usize) -> Result<bool, Failure> {
        let mut listings = self.listings.lock().await;
        let listing = listings.entry(parent.into()).or_default();
        for _ in 0..pages {
            if listing.is_whole || (listing.bytes > LISTED_BYTES && self.cx.caller != Caller::Operator) {
                break;
            }
            let page = self.cx.hub.parameter_page(parent, listing.token.clone()).await?;
            for read in page.items {
                listing.bytes += read.as_ref().map_or(0, |parameter| parameter.text.len());
                let name = read.as_ref().map_or_else(|error| &error.name, |parameter| &parameter.name);
                if let Some(name) = Name::parse(self.prefix(), name) {
                    listing.found.entry(name.folder).or_default().push(read);
                }
            }
            (listing.is_whole, listing.token) = (page.next.is_none(), page.next);
        }
        Ok(listing.is_whole)
    }

    fn parse<'r>(&self, read: impl IntoIterator<Item = &'r Read>) -> TerraformDocuments {
        let mut documents = TerraformDocuments::default();
        for read in read {
            match read {
                Ok(parameter) => documents.insert(self.prefix(), &parameter.name, Ok(&parameter.text)),
                Err(error) => documents.insert(self.prefix(), &error.name, Err(&error.message())),
            }
        }
        documents
    }
}
