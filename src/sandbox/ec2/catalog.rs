//! The instance types on offer: common families, whose traits follow from their names.

use serde_json::{Value, json};

use crate::sandbox::account::{Account, page_start};
use crate::sandbox::wire::{Answer, Params, Refusal};

const BURSTABLE_SIZES: &str = "nano micro small medium large xlarge 2xlarge";
const SIZES: &str = "large xlarge 2xlarge 4xlarge 8xlarge 12xlarge 16xlarge";

/// Families, and the sizes that each of them comes in.
const OFFER: [(&str, &str); 7] = [
    ("t2 t3 t3a t4g", BURSTABLE_SIZES),
    ("m5 m5a m5d m6a m6i m6id m7i c5a c6a c6i c6id c7i r5 r5d r6i r6id r7i", SIZES),
    ("m6g m6gd m7g m7a m8g c6g c6gd c7g c8g r6g r7g r8g", "medium"),
    ("m6g m6gd m7g m7a m8g c6g c6gd c7g c8g r6g r7g r8g", SIZES),
    ("c5 c5d m4 c4 i3 i4i", "large xlarge 2xlarge 4xlarge"),
    ("m3", "medium large xlarge 2xlarge"),
    ("m1", "small medium large xlarge"),
];

pub struct InstanceType {
    pub architecture: &'static str,
    pub burstable: bool,
    instance_storage: bool,
    /// `unsupported`, `supported` or `default`.
    pub ebs_optimized: &'static str,
    /// `unsupported`, `supported` or `required`.
    pub ena: &'static str,
}

fn names() -> impl Iterator<Item = (&'static str, &'static str)> {
    OFFER.into_iter().flat_map(|(families, sizes)| {
        families.split(' ').flat_map(move |family| sizes.split(' ').map(move |size| (family, size)))
    })
}

pub fn find(name: &str) -> Option<InstanceType> {
    let (family, size) = name.split_once('.')?;
    let lists = |list: &str, word| list.split(' ').any(|listed| listed == word);
    OFFER.iter().find(|(families, sizes)| lists(families, family) && lists(sizes, size))?;
    let options = &family[2..];
    Some(InstanceType {
        architecture: if options.starts_with('g') { "arm64" } else { "x86_64" },
        burstable: family.starts_with('t'),
        instance_storage: options.contains('d') || matches!(family, "i3" | "i4i" | "m1" | "m3"),
        ebs_optimized: match (family, size) {
            ("t2", _) | ("m1" | "m3", "small" | "medium") | ("m3", "large") => "unsupported",
            ("m1" | "m3", _) => "supported",
            _ => "default",
        },
        ena: match family {
            "t2" | "m1" | "m3" | "m4" | "c4" => "unsupported",
            "i3" => "supported",
            _ => "required",
        },
    })
}

fn render(name: &str) -> Answer {
    let missing = || format!("The following supplied instance types do not exist: [{name}]");
    let found = find(name).ok_or_else(|| Refusal::new("InvalidInstanceType", missing()))?;
    let paravirtual = name.starts_with("m1.") || name.starts_with("m3.");
    Ok(json!({
        "instanceType": name,
        "processorInfo": {"supportedArchitectures": [found.architecture]},
        "supportedVirtualizationTypes": if paravirtual { vec!["hvm", "paravirtual"] } else { vec!["hvm"] },
        "hypervisor": if found.ena == "required" { "nitro" } else { "xen" },
        "instanceStorageSupported": found.instance_storage,
        "burstablePerformanceSupported": found.burstable,
        "ebsInfo": {"ebsOptimizedSupport": found.ebs_optimized},
        "networkInfo": {"enaSupport": found.ena},
    }))
}

pub fn describe(account: &Account, params: &Value) -> Answer {
    let asked = params.texts("InstanceType");
    if !asked.is_empty() {
        return Ok(json!({"instanceTypeSet": asked.into_iter().map(render).collect::<Answer<Vec<_>>>()?}));
    }
    let filters = super::describe::Filters::new(params, &["instance-type"])?;
    let after = page_start(params.text("NextToken"))?;
    let mut all: Vec<_> = names().map(|(family, size)| format!("{family}.{size}")).collect();
    all.retain(|name| *name > after && filters.accept(|_| vec![name]));
    all.sort();
    let limit = params.number("MaxResults", 5..=100)?.unwrap_or(100);
    let (page, token) = account.page(all.iter().map(|name| (name.as_str(), name.as_str())), &after, limit);
    Ok(
        json!({"instanceTypeSet": page.into_iter().map(render).collect::<Answer<Vec<_>>>()?, "nextToken": token}),
    )
}
