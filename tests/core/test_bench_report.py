"""The page of figures that the benchmark's output becomes."""

import json

from baracuda_bench import report


def row(name, target, ours, family="norm", **peers):
    times = {"ours_us": ours, "peers_us": peers, "floor_us": 5.0}
    return {"name": name, "family": family, "target": target, "notes": [], **times}


def test_losses_and_misses_show_and_weak_peers_do_not_lift_the_mean(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_draw", lambda *_: None)
    rows = [
        row("ahead", 2, 10.0, liger=80.0, cudnn=90.0),
        row("behind", 0.9, 10.0, liger=5.0),
        row("fused", 5, 10.0, transformers=3000.0),
        row("chain", 1, 10.0, "fuse", **{"torch.compile": 15.0, "jax.jit": 12.0}),
        row("uncompiled", 1, 10.0, "fuse", **{"torch eager": 90.0}),
        row("swept", None, 10.0, **{"torch eager": 9.0}),
        row("scan", None, 10.0, "ssm", transformers=3000.0),
    ]
    rows[1] |= {"peak_bytes": {"ours": 3 << 20, "liger": 6 << 20}, "memory_target": 0.25}
    run = {"card": "A card", "copy_rate": 3e12, "versions": {}, "rows": rows, "overheads": []}
    results, page = tmp_path / "rows.json", tmp_path / "page.md"
    results.write_text(json.dumps(run))
    names = "machine", "targets", "memory", "overheads", "sweeps"
    page.write_text("".join(f"<!-- {name} -->\nstale\n<!-- end -->\n" for name in names))
    report.main(page, [results])
    text = page.read_text()
    assert "stale" not in text
    assert "2 of 3 rows meet" in text and "the speed-up is 2.00" in text
    assert "the speed-up is 1.20, which **misses** its target of 1.25" in text
    assert "| behind | 10.0 | 50% | liger | 5.0 | **0.500** | **0.90, missed** |" in text
    assert "| swept | 10.0 | 50% | 0.90 |" in text
    assert "| behind | 3 | liger | 6 | 0.50 | **0.25, missed** |" in text
    assert "| ssm | 1 | 50% |  |  |" in text
