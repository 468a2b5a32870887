mod slow_ovsdb;
mod stock;
mod untagged;

use super::{Check, Plant, Simulator, storm::Storm};

fn assert_pass(seeds: impl IntoIterator<Item = u64>) {
    let simulator = Simulator::new(None).unwrap();
    for seed in seeds {
        assert_eq!(simulator.run(seed).violation, None, "replay it with `isospin simulate --trace --seed={seed}`");
    }
}

#[test]
fn a_quick_set_of_histories_has_no_violation() {
    assert_pass(0..30);
}

#[test]
fn injected_faults_strike_in_mid_change() {
    let simulator = Simulator::new(None).unwrap();
    assert!((0..10).map(|seed| simulator.run(seed).strikes).sum::<u32>() >= 10);
}

#[test]
fn a_push_that_a_consumers_panic_has_lost_is_pulled() {
    assert_pass([118, 533, 595, 946, 1057]);
}

#[test]
fn no_actor_spins_when_the_cache_has_ended() {
    assert_pass([880, 1167]);
}

#[test]
fn an_address_that_was_swept_early_is_not_withheld_again_at_a_restart() {
    assert_pass([281]);
}

#[test]
fn a_seed_replays_exactly() {
    let alone = |seed| std::thread::spawn(move || Simulator::new(None).unwrap().run(seed)).join().unwrap();
    let simulator = Simulator::new(None).unwrap();
    let in_a_row = Vec::from_iter((100..105).map(|seed| simulator.run(seed)));
    assert_eq!(in_a_row, Vec::from_iter((100..105).map(alone)));
    assert_ne!(in_a_row[0].digest, in_a_row[1].digest);
}

#[test]
fn a_pull_prunes_the_arp_entry_of_a_port_that_has_moved_here() {
    assert_pass([42, 122, 204, 230]);
}

#[test]
fn entries_found_on_the_switch_are_checked_even_if_the_endpoints_came_first() {
    assert_pass([245]);
}

#[test]
fn a_bridge_that_is_made_again_before_the_switch_notices_gets_its_flows_back() {
    assert_pass([649, 894]);
}

#[test]
fn a_bridge_that_is_made_again_never_gets_its_predecessors_flows() {
    assert_pass([424, 708, 965]);
}

#[test]
fn a_link_that_a_crash_left_unnumbered_lets_no_local_vlan_out() {
    assert_pass([19001, 28953]);
}

#[test]
fn a_local_vlan_is_not_used_again_while_the_tunnel_bridge_gives_it_to_its_last_network() {
    assert_pass([77448]);
}

#[test]
fn a_table_is_asked_for_again_if_the_port_that_asked_had_left() {
    assert_pass([1747, 5690]);
}

#[test]
fn a_guest_plugged_as_another_leaves_inherits_no_flows() {
    assert_pass([3667, 5634]);
}

#[test]
fn a_port_that_waits_for_a_new_group_keeps_its_flows_when_the_switch_subtree_restarts() {
    assert_pass([5696, 7663, 7692, 7769]);
}

#[test]
fn a_port_that_went_down_unheard_takes_its_tunnel_along_when_deleted() {
    assert_pass([7436]);
}

#[test]
fn a_network_that_returns_at_once_stays_in_the_tree() {
    assert_pass([9251]);
}

#[test]
fn entries_found_on_the_switch_outlast_a_second_pull_that_begins_before_the_first_is_answered() {
    assert_pass([11644]);
}

#[test]
fn entries_removed_while_ovsdb_was_away_do_not_return_from_the_switch() {
    assert_pass([15464]);
}

#[test]
fn a_new_network_never_meets_the_flows_of_the_last_one_with_its_local_vlan() {
    assert_pass([53260, 64966, 67855]);
}

#[test]
fn a_tunnel_that_is_deleted_before_ovsdb_has_told_of_it_is_made_again() {
    assert_pass([47437, 93464]);
}

#[test]
fn the_checks_catch_a_misconfigured_agent() {
    // Few histories show the last two, so each search begins at a seed that is known to.
    let plants = [
        (Plant::NoFirewall, Check::Forbidden, 0),
        (Plant::DropFlows, Check::Interrupted, 131),
        (Plant::NoPulls, Check::Unhealed, 851),
    ];
    for (plant, check, first) in plants {
        let simulator = Simulator::new(Some(plant)).unwrap();
        let caught = |seed| simulator.run(seed).violation.is_some_and(|violation| violation.check == check);
        assert!((first..first + 300).any(caught), "no history with {plant:?} fails as {check:?}");
    }
}

#[test]
fn f35_two_hundred_agents_converge_after_a_storm_with_bounded_scattered_calls() {
    let figures = Storm { seed: 0, agents: 200, ports: 150 }.run().unwrap();
    assert!((2..=64).contains(&figures.largest_call), "{figures:?}");
    assert!(figures.calls_in_overload <= 200 * 8, "{figures:?}");
    assert!(figures.busiest_second <= 200 / 3, "{figures:?}");
    assert_eq!(figures.reports_repeated, 0);
    assert!(figures.longest_heartbeat_gap_seconds < 75.0, "{figures:?}");
    assert!(figures.recovery_seconds.is_some(), "{figures:?}");
}
