"""Each tab in a real browser. The `visitor` fails a test on a console error or outside request."""

import re
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from playwright.sync_api import expect

from colltrace.analyzers.kinds import KINDS
from colltrace.dashboard.tabs import TABS
from support.screens import CONTROLS, RAW_CONTROLS, SECRET, SPELLED_OUT
from support.staged import MARKUP

pytestmark = pytest.mark.browser


def parameters(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def column(page, field):
    return page.locator(f"#grid [row-id] [col-id={field}]")


def test_the_first_screen_tells_the_even_odd_hang_and_leads_to_its_cycle(visitor):
    page = visitor.open()
    assert "token" not in page.url
    expect(page.locator(".finding h2").first).to_contain_text("Even and odd ranks")
    expect(page.locator(".finding.error").first.locator(".side")).to_contain_text(
        ["ranks 0,2 (even)", "dist.all_reduce(gradients)"]
    )
    expect(page.locator(".hint").first).to_be_in_viewport()
    expect(page.locator(".tile.culprit")).to_have_count(4)
    visitor.click(".finding .primary")
    expect(page.locator(".node.cycle .who")).to_contain_text(["0,2 (even)", "1,3 (odd)"])
    visitor.click("nav a:has-text('Alignment')")
    expect(page.locator(".alignment .missing")).to_contain_text("in all_reduce")


def test_a_click_on_the_swap_opens_both_calls_with_the_difference_marked(visitor):
    page = visitor.go("trace=two_models")
    visitor.click(".finding .hint")
    expect(page.locator(".banner")).to_contain_text("opposite order")
    expect(page.locator(".alignment .who")).to_have_text(["ranks 0,2 (even)", "ranks 1,3 (odd)"])
    expect(page.locator(".cell.open.swapped")).to_contain_text("image_tower")
    expect(page.locator(".opened .differs")).to_have_text(["text_tower", "image_tower"])
    expect(page.locator(".opened .stack").first).to_contain_text("loss.backward()")


def test_a_row_unfolds_and_the_address_brings_the_same_view_back(visitor):
    page = visitor.go("trace=skip&view=alignment")
    expect(page.locator(".seq.disputed")).to_have_text("▼ call 20")
    expect(page.locator(".alignment .skipped.pending")).to_contain_text("float32[22]")
    visitor.click("text=unfold")
    visitor.click(".ranks.member:has-text('rank 3') + .cell")
    page.reload()
    expect(page.locator(".ranks.member")).to_have_text(["rank 0", "rank 1", "rank 3"])
    expect(page.locator(".opened")).to_contain_text("Call 17ranks 0,1,3, as on rank 3")
    page.go_back()
    expect(page.locator(".opened h2")).to_have_text("Call 20")


def test_the_alignment_moves_widens_and_jumps(visitor):
    page = visitor.go("trace=skip&view=alignment")
    visitor.click("text=Later →")
    expect(page.locator(".seq").first).to_have_text("call 24")
    visitor.click(".button:text-is('96')")
    expect(page.locator(".alignment.dense .cell")).to_have_count(80)
    page.get_by_label("Call", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.locator(".opened h2")).to_have_text("Call 3")


def test_the_waits_end_at_the_stuck_rank(visitor):
    page = visitor.go("trace=stuck_rank")
    expect(page.locator(".tile small")).to_have_text(["blocked"] * 3 + ["culprit"])
    visitor.click(".finding .primary")
    expect(page.locator(".node.root")).to_contain_text("rank 3")
    expect(page.locator(".node.root")).to_contain_text("batches.get()")
    expect(page.locator(".tree .fork .who").first).to_have_text("rank 3culprit")


def test_stacks_merge_and_those_behind_a_cycle_fold_into_one_box(visitor):
    page = visitor.go("trace=ring&view=waits")
    expect(page.locator(".node.cycle")).to_have_count(3)
    expect(page.locator(".node.waiting .who")).to_have_text("ranks 3-5")
    expect(page.locator(".tree code:text-is('main()')")).to_have_count(1)
    expect(page.locator(".tree .fork .fork")).to_have_count(4)


def test_the_straggler_leads_its_ranking(visitor):
    page = visitor.go("trace=straggler")
    visitor.click(".finding .primary")
    expect(page.locator("tbody tr").first).to_contain_text("rank 2straggler")
    expect(page.locator("#delay-map")).to_contain_text("straggler: rank 2")
    expect(page.locator("#latency .legend, #bandwidth .legend")).to_contain_text(["all_reduce"] * 2)


def test_a_healthy_run_says_what_was_checked_and_its_empty_views_explain_themselves(visitor):
    page = visitor.go("trace=healthy")
    expect(page.locator(".finding.clear")).to_contain_text("of 4 ranks checked")
    expect(page.locator(".finding.error, .finding.warning")).to_have_count(0)
    expect(visitor.click("nav a:has-text('Waits')").locator(".empty")).to_contain_text("No rank")


def test_one_odd_rank_among_many_is_named_on_the_map_and_opens_its_calls(visitor):
    page = visitor.go("trace=wide")
    expect(page.locator("#rank-map .annotation")).to_have_text(["rank 77", "rank 101"])
    page.locator("#rank-map .point").last.click(force=True)
    expect(column(page, "rank").first).to_have_text("101")
    page.get_by_label("Ranks", exact=True).fill("5-6")
    page.keyboard.press("Enter")
    expect(column(page, "rank").first).to_have_text("5")


def test_pooling_keeps_one_slow_rank_in_the_delay_map(visitor):
    page = visitor.go("trace=wide&view=stragglers")
    worst = page.evaluate("""() => {
        const {z, customdata} = document.querySelector("#delay-map .js-plotly-plot")._fullData[0];
        const row = z.findIndex(own => own[3] == Math.max(...z.map(other => other[3])));
        return [z.length, customdata[row][3]];
    }""")
    assert worst == [64, 77]


def test_a_cell_of_the_delay_map_and_a_findings_step_lead_to_that_step_in_time(visitor):
    page = visitor.go("trace=straggler&view=stragglers")
    area = page.locator("#delay-map .nsewdrag").bounding_box()
    page.mouse.click(area["x"] + area["width"] / 2, area["y"] + area["height"] * 5 / 8)
    expect(page.locator("#timeline .x2tick")).to_contain_text(["step 20"])
    assert parameters(page)["rank"] == "2"
    visitor.go("trace=stuck_rank")
    visitor.click("text=See step 5 in time")
    expect(page.locator("#timeline .x2tick")).to_contain_text(["step 5"])


def test_zooming_the_timeline_loads_single_calls(visitor):
    page = visitor.go("trace=wide&view=timeline&ranks=0-7,77")
    visitor.click("text=All calls")
    expect(page.locator(".view")).to_contain_text("too many to draw")
    expect(page.locator(".view .legend")).to_contain_text("unfinished")
    area = page.locator("#timeline .nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 300, area["y"] + 100)
    page.mouse.down()
    page.mouse.move(area["x"] + 380, area["y"] + 190, steps=4)
    page.mouse.up()
    expect(page.locator("#timeline .barlayer .trace")).to_have_count(2)
    assert 0 < float(parameters(page)["start"]) < float(parameters(page)["stop"])
    assert parameters(page)["ranks"] == "0-7,77"


def test_the_grid_filters_sorts_and_opens_a_call_and_the_address_keeps_it_all(visitor):
    page = visitor.go("trace=wide&view=calls")
    expect(page.locator(".ag-paging-panel")).to_contain_text("of 33,408")
    page.get_by_label("Outcome Filter Input").fill("unfin")
    expect(page.locator(".ag-paging-panel")).to_contain_text("1 to 100 of 128")
    for _ in ("ascending", "descending"):
        page.locator(".ag-header-cell-text:text-is('Operation')").click()
    page.locator("#grid [row-index='0'] [col-id=op]:has-text('broadcast')").click()
    expect(page.locator("#detail")).to_contain_text("dist.broadcast(loss, 0)")
    page.reload()
    expect(page.locator("#grid [row-index='0'] [col-id=rank]")).to_have_text("101")
    expect(page.locator(".ag-paging-panel")).to_contain_text("1 to 100 of 128")
    expect(page.locator("#detail h2")).to_contain_text("Rank 101")
    page.get_by_label("Next Page").click()
    page.wait_for_url("**page=2**")
    visitor.go(urlsplit(page.url).query)
    expect(page.locator(".ag-paging-panel")).to_contain_text("101 to 128 of 128")
    page.get_by_label("Ranks", exact=True).fill("even")
    page.keyboard.press("Enter")
    expect(page.locator(".ag-paging-panel")).to_contain_text("1 to 64 of 64")
    page.get_by_label("Bytes Filter Input").fill("many")
    expect(page.locator("#filter-problem")).to_contain_text('Bytes: "many" is no number')
    expect(page.get_by_label("Bytes Filter Input")).to_have_attribute("aria-invalid", "true")


def test_the_keyboard_reaches_a_call_and_closes_it_and_the_focus_stays(visitor):
    page = visitor.go("trace=skip")
    focused = page.locator(":focus")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
            visitor.drawn()

    def tab_to(selector):
        for _ in range(40):
            if page.evaluate("wanted => document.activeElement.matches(wanted)", selector):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not lead to {selector}")

    page.locator(".brand").focus()
    tab_to("nav [href*=alignment]")
    press("Enter")
    expect(focused).to_have_text("Alignment")
    tab_to("[href*='first=24']")
    press("Enter", "Enter", "Enter")
    expect(page.locator(".seq").first).to_have_text("call 32")
    expect(focused).to_have_text("Later →")
    tab_to(".cell")
    press("ArrowRight", "ArrowDown", "Enter")
    expect(page.locator(".opened h2")).to_have_text("Call 33")
    expect(focused).to_have_attribute("data-focus", "call 33 of rank 2")
    tab_to(".close")
    press("Enter")
    expect(page.locator(".opened")).to_have_count(0)
    expect(focused).to_have_attribute("data-focus", "call 33 of rank 2")
    page.get_by_label("Call", exact=True).fill("4,000")
    press("Enter")
    expect(page.locator("form:focus-within .problem")).to_contain_text("which has 0 to 39")

    visitor.go("trace=skip&view=calls")
    page.get_by_label("Rank Filter Input").focus()
    press("Escape", "ArrowDown", "ArrowDown", "Enter")
    expect(page.locator("#detail h2")).to_have_text("Rank 0, index 1")
    press("Escape")
    expect(page.locator("#detail")).to_be_hidden()
    expect(focused).to_have_attribute("col-id", "rank")
    assert "call" not in parameters(page)
    tab_to("[aria-label='Next Page']")


def test_a_group_is_searched_for_and_chosen_by_keyboard(visitor):
    page = visitor.go("trace=wide&view=alignment")
    picker = page.locator("main .choice button").first
    picker.press("Enter")
    expect(page.locator(".dash-dropdown-content :focus")).to_have_count(1)
    page.keyboard.type("tensor-76")
    expect(page.get_by_role("option")).to_have_text(["tensor-76 (tensor), ranks 76,77"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".alignment .who")).to_have_text(["rank 76", "rank 77"])
    expect(picker).to_be_focused()


def test_the_verdict_and_the_waits_fit_a_phone(visitor):
    page = visitor.go("trace=stuck_rank")
    laptop = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 740})
    try:
        expect(page.locator(".did").first).to_be_in_viewport(ratio=1)
        assert page.locator(".did").first.bounding_box()["width"] > 280
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        visitor.click(".finding .primary")
        expect(page.locator(".node.blamed")).to_be_in_viewport(ratio=1)
    finally:
        page.set_viewport_size(laptop)


def test_the_picker_opens_another_trace_and_explains_one_that_is_unreadable(visitor):
    page = visitor.go("trace=skip")
    for name, said in (("ruined", "cannot be read"), ("ring", "wait for each other")):
        page.locator("header .choice button").first.click()
        page.get_by_role("option", name=name, exact=True).click()
        expect(page.locator("main")).to_contain_text(said)
    # The run joins the address a moment after the drawing.
    expect(page).to_have_url(re.compile(r"\?trace=ring&run=run$"))


@pytest.mark.parametrize(
    ("search", "said"),
    [
        ("trace=../traces/skip", "no trace named"),
        ("trace=skip&run=other", "no run named other"),
        ("trace=skip&view=other", "no view named"),
        ("trace=skip&view=alignment&group=other", "No collective call"),
        ("trace=skip&view=alignment&first=-9&seq=999&rank=999&width=0&finding=gone", "call 0"),
        ("trace=skip&view=timeline&start=500&stop=-1", "No call falls in this range"),
        ("trace=skip&view=calls&ranks=x", "no list of ranks"),
        ("trace=skip&view=calls&filter=[&sort=a:b&rank=1&call=999", "of 159"),
    ],
)
def test_a_mangled_link_is_explained(visitor, search, said):
    expect(visitor.go(search).locator("main")).to_contain_text(said)


@pytest.mark.parametrize("view", TABS)
def test_markup_in_a_trace_stays_text(visitor, view):
    page = visitor.go(f"trace=markup&view={view}")
    hovered = {"verdict": "#rank-map .point", "timeline": "#timeline .barlayer .point"}.get(view)
    if hovered:
        page.locator(hovered).last.hover(force=True)
    expect(page.locator("main")).to_contain_text(MARKUP)
    if hovered:
        expect(page.locator("main .hoverlayer")).to_contain_text(MARKUP)
    assert page.locator("img[src=x], main svg a, a[href='#x']").count() == 0
    assert page.title() == "colltrace"


def everything_on(page):
    """The page's HTML, with folded parts and tooltips, and the text that its figures hold."""
    return page.evaluate("""() => {
        const strings = value => typeof value == "string" ? [value]
            : Object.values(value ?? {}).flatMap(strings);
        const figures = [...document.querySelectorAll("main .js-plotly-plot")];
        return document.body.innerHTML + figures.flatMap(figure => strings(figure.data)).join();
    }""")


@pytest.mark.parametrize("view", TABS)
def test_control_and_direction_characters_are_spelled_out(visitor, view):
    page = visitor.go(f"trace={quote(f'text {CONTROLS}')}&view={view}")
    expect(page.locator("header")).to_contain_text(SPELLED_OUT)
    if view == "calls":
        column(page, "outcome").filter(has_text="failed").first.click()
        expect(page.locator("#detail")).to_contain_text(SPELLED_OUT)
    shown = everything_on(page)
    assert SPELLED_OUT in shown.partition("<main")[2]
    assert not RAW_CONTROLS & set(shown)


@pytest.mark.parametrize(
    ("search", "masked"),
    [
        ("view=verdict", "token='***'"),
        ("view=alignment", "shard?***"),
        ("view=waits", "token='***'"),
        ("view=calls&rank=0&call=6", "shard?***"),
        ("view=settings", "OMPI_MCA_plm_rsh_agent"),
    ],
)
def test_a_secret_in_an_older_trace_is_not_shown(visitor, search, masked):
    shown = everything_on(visitor.go(f"trace=secrets&{search}"))
    assert masked in shown
    assert SECRET not in shown


def test_a_wait_that_proves_nothing_is_undecided_and_leads_to_who_waits(visitor):
    page = visitor.go("trace=late")
    expect(page.locator(".finding .severity").first).to_have_text("undecided")
    expect(page.locator(".finding.clear")).to_have_count(0)
    visitor.click(".undecided .button")
    expect(page.locator(".node.root .who")).to_have_text("rank 1late")


def test_sides_at_one_line_show_the_library_frames_at_which_they_part(visitor):
    page = visitor.go("trace=trainer")
    expect(page.locator(".finding").first.locator(".did > .frame .function")).to_have_text(
        ["in evaluate", "in train", "in <module>", "in training_step", "in train", "in <module>"]
    )
    visitor.go("trace=trainer&view=waits")
    for function in ("evaluate", "training_step"):
        expect(page.locator(f".tree .function:has-text('{function}')")).to_be_visible()


def test_every_kind_of_finding_names_a_tab_that_exists():
    assert {kind.view for kind in KINDS.values()} <= {None, *TABS}


def test_settings_that_differ_name_their_ranks(visitor):
    page = visitor.go("trace=markup&view=settings")
    expect(page.locator(".settings tbody tr").first).to_contain_text("NCCL_ALGOmust agree")
    expect(page.locator(".settings .frame").first).to_contain_text("rank 99")


def test_the_theme_follows_the_system_until_it_is_switched(visitor):
    page = visitor.go("trace=skip")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 27)")
    page.locator("#theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_grid_is_dark_in_the_dark(visitor):
    page = visitor.go("trace=skip&view=calls")
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    expect(page.locator(".ag-root-wrapper")).to_have_css("background-color", "rgb(27, 31, 39)")


def test_of_128_mpi_requests_those_that_odd_ranks_skipped_stand_out(visitor):
    page = visitor.go("trace=mpi_weights")
    visitor.click(".finding .primary")
    expect(page.locator(".opened")).to_contain_text("MPI_IallreduceMPI_Barrier")
    visitor.click(".button:text-is('32')")
    expect(page.locator(".alignment .cell.missing")).to_have_count(7)
    expect(page.locator(".alignment .cell.pending")).to_have_count(8 + 1)
