//! Why drafting was paused in a reply, in words.

use crate::decode::account::Account;
use crate::decode::policy::Policy;

/// The end of a sentence that starts with "It was paused, because".
pub fn reason(account: &Account) -> Option<String> {
    let Account { probes, paused, saved, spent, .. } = *account;
    if paused == 0 {
        return None;
    }
    Some(if probes == 0 || saved >= spent {
        "its drafts' rows would cost more than they save on this machine".to_owned()
    } else {
        format!("asking it cost {spent:.2} decoding steps, and its drafts saved {saved:.2}")
    })
}

/// Whole sentences. A reply that was meant to draft and did not always has one.
pub fn sentences(policy: &Policy) -> Vec<String> {
    let (rounds, mut sentences) = (policy.rounds, Vec::new());
    if policy.costly_rounds > 0 {
        sentences.push(format!(
            "Drafting was paused in {} of {rounds} rounds, because one more row cost nearly a whole step.",
            policy.costly_rounds
        ));
    }
    let pause = |account: &Account| Some((account.paused.min(rounds), reason(account)?));
    for alike in policy.accounts.chunk_by(|one, other| pause(one) == pause(other)) {
        let Some((count, reason)) = pause(&alike[0]) else { continue };
        let names: Vec<String> = alike.iter().map(|account| account.exit.source.name()).collect();
        let subject = if alike.len() == 1 { "it" } else { "each" };
        sentences.push(format!(
            "{}: {subject} was paused in {count} of {rounds} rounds, because {reason}.",
            names.join(", ")
        ));
    }
    let has_drafted = policy.accounts.iter().any(|account| account.drafted > 0);
    if sentences.is_empty() && !has_drafted && rounds > 0 && policy.most_drafts() > 0 {
        sentences.push("Nothing was drafted, because no guess was sure enough.".to_owned());
    }
    sentences
}
