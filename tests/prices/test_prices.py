import os
from datetime import date
from pathlib import Path

import pytest
from support import serving, write_study

from evenbench.errors import InputError
from evenbench.prices import price_of

GCP = """\
InstanceType,vCPUs,AcceleratorName,AcceleratorCount,GpuInfo,Region,AvailabilityZone,Price,SpotPrice
a2-highgpu-2g,24,,,,us-central1,us-central1-a,1.5,0.5
a2-highgpu-2g,24,,,,us-central1,us-central1-b,1.5,0.6
a2-highgpu-2g,24,,,,asia-east1,asia-east1-a,1.0,0.1
a2-highgpu-2g,24,,,,europe-west4,europe-west4-a,2.0,
a4-highgpu-8g,224,,,,us-central1,us-central1-a,0.0,0.0
n1-standard-8,8,,,,us-central1,us-central1-a,0.4,0.1
,,A100,1,A100,us-central1,us-central1-a,3.0,1.0
,,A100,2.0,"{'Gpus': [{'Name': 'A100', 'Count': 2}]}",us-central1,us-central1-a,6.0,2.0
,,A100,2,A100,europe-west4,europe-west4-a,7.0,2.0
,,B200,8,B200,us-central1,us-central1-a,80,30
,,T4,1,T4,us-central1,us-central1-a,0.35,0.4
"""


@pytest.fixture
def catalog(home, monkeypatch):
    files = {"v8/gcp": GCP, "v5/azure": "\ufeffPrice,Region,InstanceType,SpotPrice\r\n0.5,eastus,Standard_X1,\r\n"}
    for name, content in files.items():
        Path("catalog", name).mkdir(parents=True)
        Path("catalog", name, "vms.csv").write_text(content)
    with serving(Path("catalog").absolute()) as address:
        monkeypatch.setenv("EVENBENCH_CATALOG_URL", address)
        yield Path("catalog")


@pytest.mark.parametrize("typed", [0.26, "0.26", "$0.26", "0.26/h", "USD 0.26 per hour", "2.6e-1"])
def test_a_typed_price_has_its_source_and_date(typed):
    price = price_of(typed, "typed here")
    assert (price.usd_per_hour, price.source, price.date) == (0.26, "typed here", date.today().isoformat())


@pytest.mark.parametrize(
    ("wanted", "usd"),
    [
        ("gcp/a2-highgpu-2g", 7.5),
        ("GCP/A2-highgpu-2g/spot", 2.6),
        ("gcp/a2-highgpu-2g/europe-west4", 9.0),
        ("gcp/n1-standard-8+T4:1", 0.75),
        ("azure/standard_x1", 0.5),
    ],
)
def test_the_catalog_is_read_by_header_and_gcp_adds_its_accelerators(catalog, wanted, usd):
    price = price_of(wanted, "")
    assert price.usd_per_hour == usd
    assert "SkyPilot's catalog" in price.source


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("gcp/a2-highgpu-3", "Nearest: a2-highgpu-2g"),
        ("gcp/a4-highgpu-8g", "no on-demand price"),
        ("gcp/a2-highgpu-2g/asia-east1", "no price for a2-highgpu-2g with 2 A100 in 'asia-east1'"),
        ("gcp/a2-highgpu-2g/europe-west4/spot", "no price for"),
        ("azure/standard_x1/spot", "no spot price"),
        ("hetzner/ccx34", "Nearest: ccx33"),
        ("asure/standard_x1", "Did you mean 'azure'?"),
        ("0", "above zero"),
        ("-1", "above zero"),
        ("0,26", "is not a price"),
        ("€2", "is not a price"),
        ("nan", "is not a price"),
    ],
)
def test_a_missing_price_is_an_error_and_never_zero(catalog, wanted, message):
    with pytest.raises(InputError) as caught:
        price_of(wanted, "")
    assert message in str(caught.value)


def test_a_doubtful_row_is_pointed_out(catalog):
    assert "spot price above" in price_of("gcp/n1-standard-8+T4", "").warning


def test_a_cached_catalog_serves_for_a_day_and_when_no_good_one_can_be_had(catalog, home):
    def usd():
        return price_of("gcp/n1-standard-8", "").usd_per_hour

    served = catalog / "v8/gcp/vms.csv"
    assert usd() == 0.4
    served.write_text(GCP.replace("0.4,0.1", "0.9,0.1"))
    assert usd() == 0.4
    (copy,) = home.glob("prices/**/gcp.csv")
    os.utime(copy, (1e9, 1e9))
    newer = served.read_text()
    served.write_text("<html>Please log in</html>")
    assert (usd(), price_of("gcp/n1-standard-8", "").date[:7]) == (0.4, "2001-09")
    served.write_text(newer)
    assert usd() == 0.9


@pytest.mark.parametrize(
    ("wanted", "usd", "billed_s"),
    [
        ("gcp/a2-highgpu-1g", 3.6734, (60, 406)),
        ("gcp/a3-ultragpu-8g/spot", 40.817, (60, 406)),
        ("aws/g5.xlarge", 1.006, (60, 406)),
        ("azure/Standard_NC4as_T4_v3", 0.526, (60, 360)),
        ("ibm/bx2-8x32", 0.384, (10, 406)),
        ("hetzner/CCX33", 0.2612, (3600, 3600)),
    ],
)
def test_offline_the_shipped_table_serves_with_each_providers_rounding(home, wanted, usd, billed_s):
    price = price_of(wanted, "")
    assert (price.usd_per_hour, price.source.startswith("evenbench's table")) == (usd, True)
    assert tuple(map(price.billing.billed_s, (10, 405.5))) == billed_s


def test_a_study_prices_its_site(cli, home):
    def price(*flags, **keys):
        return cli.json("run", write_study({"command": "true"}, **keys), "--dry-run", *flags)["plan"]["prices"]

    site = {"name": "box", "cloud": "aws", "instance": "g5.xlarge", "spot": True}
    assert price() == {}
    assert price(price=2)["local"]["usd_per_hour"] == 2
    assert price(sites=[site], price=2)["box"]["offer"] == "aws/g5.xlarge/us-east-2/spot"
    assert price("--price", "3", sites=[site])["box"]["source"] == "typed in --price"
    wrong = write_study({"command": "true"}, sites=[site | {"instance": "g5.xlarg"}])
    assert "sites[0].instance: aws has no 'g5.xlarg'" in cli("run", wrong, status=2).stderr
