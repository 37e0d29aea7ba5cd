#!/usr/bin/env python3
"""`verify` and `diff` on programs that do not record themselves. The causes are model-labelled."""

import json
import unittest

from running import RunCase, racecheck

PROGRAMS = "tests/programs/determinism_programs"
SPLITS = "--devices=1,2,3"


class VerifyCase(RunCase):
    def verify(self, flags, command):
        path = self.folder / "report.json"
        words = ["verify", "--virtual", f"--also=json:{path}", *flags.split()]
        result = racecheck(*words, "--", PROGRAMS, *command.split())
        self.report = json.loads(path.read_text()) if path.exists() else {}
        return result

    def expect_same(self, flags, command, *phrases):
        self.expect(self.verify(flags, command), 0, "same: equal bits", *phrases)

    def expect_parting(self, flags, command, op, cause, *phrases):
        result = self.verify(flags, command)
        self.expect(result, 1, *phrases)
        found = {
            (each["ops"][0]["name"].split("::")[-1].split("<")[0], each["divergence"]["cause"])
            for each in self.report["findings"]
            if each["kind"] == "divergence"
        }
        self.assertEqual(found, {(op, cause)}, result[1])


class Schedules(VerifyCase):
    def test_says_how_many_runs_and_schedules_were_compared(self):
        self.expect_same("", "integer_atomics", "of 4 runs, under 4 schedules")
        self.assertEqual(self.report["determinism"]["schedules"], 4)
        self.expect_same("--devices=1,2 --runs=2", "integer_atomics", "4 runs, under 2 schedules")

    def test_float_atomics(self):
        self.expect_parting("", "split_k_float_atomics", "add_slices", "atomic-order")
        self.expect_same("", "split_k_float_atomics ok")
        self.expect_parting(
            "", "order_of_arrival shared-sum", "sum_in_shared_memory", "atomic-order"
        )

    def test_tickets(self):
        self.expect_parting("", "topk_ticket_order", "top_k", "ticket")
        self.expect_same("", "topk_ticket_order ok")
        self.expect_parting("", "order_of_arrival unread", "gather", "ticket", "nothing reads")

    def test_small_results_must_come_up_as_often(self):
        self.expect_parting("", "order_of_arrival elect", "elect", "ticket")

    def test_an_order_that_is_sorted_away_is_no_difference(self):
        self.expect_same("", "order_of_arrival sorted", "which changed no result")

    def test_that_holds_for_managed_memory_and_for_a_sum_of_integers(self):
        self.expect_same("", "order_of_arrival sorted managed")
        self.expect_same("", "order_of_arrival summed")

    def test_results_that_change_places_differ(self):
        self.expect_parting("", "order_of_arrival two-places", "cudaMemcpy", "structure")

    def test_unwritten_memory_holds_garbage_if_it_is_looked_for(self):
        command = "order_of_arrival unwritten"
        self.expect_parting("--uninitialized", command, "copy", "uninitialized-read")

    def test_a_divergence_is_reported_beside_its_race(self):
        self.expect_parting("", "order_of_arrival race", "stamp", "race", "race inside a kernel")


class Splits(VerifyCase):
    def test_passes_over_layout_set_up_pointers_and_staging(self):
        self.expect_same(SPLITS, "split_model")
        self.expect_same(SPLITS, "split_model through-host")

    def test_rounding(self):
        self.expect_parting(SPLITS, "split_rounds_at_boundary", "convert", "rounding")
        self.expect_same(SPLITS, "split_rounds_at_boundary ok")

    def test_an_equal_token_does_not_hide_other_logits(self):
        self.expect_parting(SPLITS, "split_model halves", "convert", "rounding", "boils them down")

    def test_a_dropped_layer(self):
        self.expect_parting(SPLITS, "split_drops_remainder", "layer", "dropped")
        self.expect_same(SPLITS, "split_drops_remainder ok")
        self.expect_parting(SPLITS, "split_model skip", "mix", "dropped")
        self.expect_parting(SPLITS, "split_model repeat", "mix", "dropped")

    def test_a_fill_is_blamed_when_a_result_depends_on_it(self):
        self.expect_parting(SPLITS, "split_model short-fill", "add", "input", "a fill of another")

    def test_a_hand_over_of_the_wrong_buffer(self):
        self.expect_parting(
            SPLITS, "split_model wrong-buffer", "mix", "structure", "split_model::add"
        )

    def test_a_wrong_buffer_that_gives_the_same_token(self):
        self.expect_parting(SPLITS, "split_model wrong-buffer one-token", "mix", "structure")

    def test_a_further_op_whose_result_the_host_reads_in_place(self):
        self.expect_same("--devices=1,2", "split_model in-place")
        self.expect(self.verify("--devices=1,2", "split_model in-place once-more"), 1, "differs")

    def test_a_further_result_on_more_devices_is_not_passed_over(self):
        self.expect(self.verify("--devices=1,2", "split_model extra-result"), 3, "reads back")

    def test_the_weights_of_another_layer(self):
        self.expect_parting("--devices=1,2", "split_model wrong-weights", "mix", "input")

    def test_rows_must_be_gathered_into_their_places(self):
        self.expect_same("--devices=1,2", "batched_rows 4 gathered")
        self.expect(self.verify("--devices=1,2", "batched_rows 4 gathered swapped"), 1, "differs")

    def test_rows_may_be_shared_out_but_not_lost(self):
        self.expect_same("--devices=1,2", "batched_rows 4")
        self.expect(self.verify("--devices=1,2", "batched_rows 5"), 1)


class Varying(VerifyCase):
    def test_two_prompts_part_at_the_first_op_that_reads_them(self):
        self.expect_parting("--vary=p=,other-prompt", "split_model {p}", "embed", "input")

    def test_a_variable_compares_graphs_with_plain_launches(self):
        self.expect_same("--vary=USE_GRAPH=,1", "batched_rows 2")
        self.expect_parting(
            "--vary=USE_GRAPH=,1", "batched_rows 2 by-graph", "normalise", "config", "USE_GRAPH=1"
        )

    def test_a_request_alone_and_in_a_batch(self):
        for flags, words in (("n=1,5", ""), ("n=5,1", ""), ("n=1,4", "own-row")):
            self.expect_same(f"--vary={flags}", f"batched_rows {{n}} {words}", "only the rows")
            self.expect_parting(
                f"--vary={flags}", f"batched_rows {{n}} by-batch {words}", "normalise", "config"
            )

    def test_a_library_whose_shapes_follow_the_batch_is_in_doubt(self):
        result = self.verify("--vary=n=1,5", "batched_rows {n} library")
        self.expect(result, 3, "cublasSscal", "first op whose config depends on the batch")
        self.expect_same("", "batched_rows 5 library")

    def test_each_run_is_held_against_one_that_differs_in_one_thing(self):
        self.expect_same("--devices=1,2 --vary=n=8,2", "batched_rows {n} first-seat")

    def test_labelled_rows_count_though_only_a_kernel_reads_them(self):
        command = "batched_rows {n} padded labels by-batch gathered"
        self.expect_parting("--vary=n=1,5", command, "normalise", "config")

    def test_a_small_number_that_another_request_has_too_shows_nothing(self):
        self.expect(self.verify("--vary=n=1,8", "batched_rows {n} tokens"), 3, "give_tokens")

    def test_equal_rows_that_the_host_prints_otherwise_are_in_doubt(self):
        self.expect(self.verify("--devices=1,2", "batched_rows 4 prints"), 3, "different text")
        self.expect(self.verify("--vary=n=1,5", "batched_rows {n} prints"), 3, "different text")
        self.expect_same("--vary=n=1,5", "batched_rows {n} padded labels prints")

    def test_labels_follow_a_request_through_a_padded_batch(self):
        self.expect_parting("--vary=n=1,5", "batched_rows {n} padded", "scale", "input")
        self.expect_same("--vary=n=1,5", "batched_rows {n} padded labels")
        self.expect_parting(
            "--vary=n=1,5", "batched_rows {n} padded labels by-batch", "normalise", "config"
        )

    def test_refuses_what_it_cannot_vary(self):
        self.expect(
            self.verify("--vary={n}=1,2", "geometry"), 2, "{n}, which is not in the command"
        )
        self.expect(self.verify("--vary=n=1,2", "geometry {m}"), 2, "but the command has {m}")
        self.expect(self.verify("--vary=N=1,2 --vary=N=3", "geometry"), 2, "names N twice")
        self.expect(self.verify("--devices=1,,2", "geometry"), 2, "--devices takes a number")

    def test_an_accepted_race_does_not_stand_in_the_way(self):
        baseline = self.folder / "baseline"
        self.verify(f"--write-baseline={baseline}", "order_of_arrival race")
        self.expect(self.verify(f"--baseline={baseline}", "order_of_arrival race"), 1, "1 accepted")
        self.assertEqual([each["kind"] for each in self.report["findings"]], ["divergence"])


class WithoutValues(VerifyCase):
    def diff(self, flags, *commands):
        traces = [str(self.folder / f"{i}.pb") for i in range(len(commands))]
        for trace, command in zip(traces, commands, strict=True):
            words = ["run", "--virtual", f"--trace={trace}", *flags.split()]
            racecheck(*words, "--", PROGRAMS, *command.split())
        return racecheck("diff", *traces)

    def test_another_block_size_is_another_config(self):
        result = self.diff("", "geometry 64", "geometry 256")
        self.expect(result, 1, "sum`: it has another config", "block size 64", "block size 256")

    def test_equal_runs_are_never_called_the_same(self):
        alike = "the same kernels, configs and data flow, with no float atomics"
        self.expect(self.diff("", "split_model", "split_model"), 3, alike)
        self.expect(self.verify("--execute=never", "integer_atomics"), 3, alike)
        self.expect(self.diff("--digests", "split_model", "split_model"), 0, "same: equal bits")

    def test_names_the_first_op_of_which_that_fails(self):
        atomics = self.diff("", "split_k_float_atomics", "split_k_float_atomics")
        self.expect(atomics, 3, "add_slices", "the first op with float atomics")
        flow = self.diff("--devices=2", "split_model", "split_model wrong-buffer")
        self.expect(flow, 3, "mix", "inputs may come from other ops")
        self.expect(self.diff("--devices=2", "split_model", "split_model skip"), 1, "has this op")


if __name__ == "__main__":
    unittest.main()
