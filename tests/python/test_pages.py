"""A program's jobs on the status pages."""

import html
import os
import re
import urllib.request

from clusters import running_cluster


def page_of(cluster, path):
    address, token = cluster.json("chunkmill", "status")["web"].split("/?")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}{path}?{token}") as answer:
        return answer.read().decode()


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup.replace("</div>", "\n")))


def test_the_jobs_of_a_program_are_one_graph_and_each_names_its_line(tmp_path):
    with running_cluster(tmp_path, "--nodes", "1", "--set", "replicas=1") as cluster:
        cluster.run("dfs", "put", "-", "/in", stdin="a b\nb\n")
        program = """
            words = mill.read_text("/in").flat_map(str.split).persist()
            words.map(str.upper).write_text("/upper", name="shouting")
            other = mill.read_text("/upp*/part-*").map(str.lower).persist()
            print(words.union(other).distinct().count())
        """
        assert cluster.python(program) == "2"
        cluster.python("mill.read_text('/upper').count()")
        steps = [text_of(step) for step in page_of(cluster, "/jobs/2/graph").split("<li ")[1:]]
        assert [re.findall("reads (.*)", step) for step in steps] == [[], ["Step 1"], ["Step 2"], ["Step 1, Step 3"]]
        assert [re.findall(r"for program\.py:(\d)", step) for step in steps] == [["3"], ["4"], ["5"], ["6"]]
        assert "read_text('/in') → flat_map(split)" in steps[0]
        job = text_of(page_of(cluster, "/jobs/2"))
        assert "shouting" in job and f"{os.path.abspath('program.py')}:4" in job
        assert page_of(cluster, "/jobs/5/graph").count("<li ") == 1
