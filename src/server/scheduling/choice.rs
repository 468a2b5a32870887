//! Picks among the agents that could serve a resource.

pub(super) struct Candidate<'a, A> {
    pub agent: A,
    pub zone: Option<&'a str>,
    pub load: (u64, usize),
}

/// Up to `count` agents: each from the zone that serves the resource least so far, and there the least loaded.
pub(super) fn choose<'a, A>(
    mut candidates: Vec<Candidate<'a, A>>,
    serving: &[Option<&'a str>],
    count: usize,
) -> Vec<A> {
    let mut zones = serving.to_vec();
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let cost = |it: &Candidate<A>| (zones.iter().filter(|&&zone| zone == it.zone).count(), it.load);
        let Some(best) = (0..candidates.len()).min_by_key(|&place| cost(&candidates[place])) else { break };
        let Candidate { agent, zone, .. } = candidates.remove(best);
        zones.push(zone);
        chosen.push(agent);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(serving: &[Option<&'static str>], count: usize) -> Vec<&'static str> {
        let agents = [("east-busy", "east", 5), ("east-idle", "east", 0), ("west-busy", "west", 9)];
        let candidates = agents.map(|(agent, zone, load)| Candidate { agent, zone: Some(zone), load: (0, load) });
        choose(candidates.into(), serving, count)
    }

    #[test]
    fn zones_count_before_load() {
        assert_eq!(pick(&[], 1), ["east-idle"]);
        assert_eq!(pick(&[], 2), ["east-idle", "west-busy"]);
        assert_eq!(pick(&[Some("east")], 1), ["west-busy"]);
    }

    #[test]
    fn nobody_is_chosen_twice() {
        assert_eq!(pick(&[], 9), ["east-idle", "west-busy", "east-busy"]);
        assert!(pick(&[], 0).is_empty());
    }
}
