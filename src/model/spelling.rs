//! Suggests the key that the user probably meant, for a "did you mean" message.

/// Each key, with what eksctl, aws-auth, Terraform, CloudFormation, ACK and the AWS CLI call the same
/// thing. Letter case, `_` and `-` make no difference.
const OTHER_SPELLINGS: &[(&str, &[&str])] = &[
    ("username", &["kubernetesUsername", "kubernetesUser", "k8sUsername", "user"]),
    ("kubernetesGroups", &["groups", "group", "k8sGroups"]),
    ("principalArn", &["principal", "arn", "roleArn", "userArn"]),
    ("permissionSet", &["permissionSetName", "ssoPermissionSet"]),
    ("roleName", &["role", "iamRole", "iamRoleName"]),
    ("accessEntries", &["entries", "accessEntry", "iamIdentityMappings"]),
    ("accessPolicies", &["policies", "accessPolicy", "policyAssociations", "associatedAccessPolicies"]),
    ("policyArn", &["policy", "policyName", "arn", "name"]),
    ("accessScope", &["scope"]),
    ("type", &["accessEntryType"]),
    ("expires", &["expiresAt", "expiry", "expiration"]),
    ("securityGroups", &["securityGroupIds", "vpcSecurityGroupIds", "groupSet", "groups"]),
    ("iamInstanceProfile", &["instanceProfile", "instanceProfileArn", "iamInstanceProfileName"]),
    ("instanceType", &["type"]),
    ("instanceInitiatedShutdownBehavior", &["shutdownBehavior"]),
    ("disableApiTermination", &["terminationProtection"]),
    ("disableApiStop", &["stopProtection"]),
    ("monitoring", &["detailedMonitoring", "enableDetailedMonitoring"]),
    ("cpuCredits", &["creditSpecification"]),
    ("httpPutResponseHopLimit", &["hopLimit"]),
    ("kernel", &["kernelId"]),
    ("ramdisk", &["ramdiskId"]),
    ("tags", &["tagSet"]),
    ("instances", &["instanceIds", "instanceId", "ids"]),
    ("clusters", &["clusterName", "clusterNames"]),
    ("match", &["include", "selector"]),
    ("exclude", &["except"]),
    ("ignore", &["ignoreChanges"]),
    ("from", &["start"]),
    ("to", &["end"]),
    ("timeZone", &["tz", "zone"]),
];

/// Keys that are a letter or two away from one of ours, and mean something else.
const FALSE_FRIENDS: &[&str] = &["instanceId", "node", "code", "httpProtocolIpv4"];

fn fold(key: &str) -> String {
    key.chars().take(80).filter(|c| !"_- ".contains(*c)).collect::<String>().to_lowercase()
}

/// Returns the one of `keys` that `typed` stands for, either as another tool's name for it or as a typo of
/// one or two letters. A key that is merely similar is never suggested. A nested key also matches by its last
/// part.
pub fn key_meant<'a>(typed: &str, keys: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = fold(typed);
    let is_among = |names: &[&str]| names.iter().any(|name| fold(name) == typed);
    let most_slips = match typed.len() {
        _ if is_among(FALSE_FRIENDS) => 0,
        0..=2 => 0,
        3..=7 => 1,
        _ => 2,
    };
    let slips = |key: &str| {
        let last = key.rsplit('.').next().unwrap_or(key);
        if OTHER_SPELLINGS.iter().any(|(ours, theirs)| *ours == last && is_among(theirs)) {
            return 0;
        }
        let distance = |name| strsim::damerau_levenshtein(&typed, &fold(name));
        distance(key).min(distance(last))
    };
    let scored = keys.into_iter().map(|key| (slips(key), key));
    scored.filter(|(slips, _)| *slips <= most_slips).min_by_key(|(slips, _)| *slips).map(|(_, key)| key)
}
