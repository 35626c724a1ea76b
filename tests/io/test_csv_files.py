import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distroc import InputError
from distroc.data.scores import rows_of
from tests.io.samples import CLEAN, assert_clean

SAVED_AS = {
    "clean": CLEAN,
    "no last line break": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'y,cat,dog\ncat,"0,75","0,25"\ndog,"0,5","0,5"\ndog,"0,125","0,875"',
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "title": "Modèle 7, with y held out\n\n" + CLEAN,
    "padded title": "y,,\n,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "blank rows": CLEAN.replace("\n", "\n  \n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "spaces before quotes": CLEAN.replace("\ncat", '\n"cat"').replace(",0.5", ', "0.5"'),
    "letter case": CLEAN.replace("y,cat,dog", "Y,Cat,DOG"),
    "trailing commas": CLEAN.replace("5\n", "5,\n"),
    "trailing comma in the header": CLEAN.replace("dog\n", "dog,\n"),
    "index": ",y,cat,dog\n0,cat,0.75,0.25\n1,dog,0.5,0.5\n2,dog,0.125,0.875\n",
    "write.table": '"y" "cat" "dog"\n"1" "cat" .75 .25\n"2" "dog" .5 .5\n"3" "dog" .125 .875\n',
    "short header": "y,cat,dog\n1,cat,0.75,0.25\n2,dog,0.5,0.5\n3,dog,0.125,0.875\n",
    "repeated name": "n,y,n,cat,dog\n1,cat,,.75,.25\n2,dog,,.5,.5\n3,dog,,.125,.875\n",
    "line break in a cell": 'y,cat,dog,n\ncat,.75,.25,"a\nb"\ndog,.5,.5,\ndog,.125,.875,\n',
    "other delimiters in a title and in cells": "Run 7, final; v2\ny,cat,dog,n\n"
    "cat,.75,.25,x; y; z\ndog,.5,.5,u\ndog,.125,.875,x; y; z\n",
    "tidymodels": "y,.pred_class,.pred_cat,.pred_dog\ncat,cat,.75,.25\ndog,cat,.5,.5\n"
    "dog,dog,.125,.875",
    "write.csv": '"","y","cat","dog"\n"1","cat",.75,.25\n"2","dog",.5,.5\n"3","dog",.125,.875\n',
    "write.csv2": '"";"y";"cat";"dog"\n"1";"cat";0,75;0,25\n"2";"dog";0,5;0,5\n'
    '"3";"dog";0,125;0,875\n',
    "Export-Csv": '#TYPE Selected.System.Object\r\n"y","cat","dog"\r\n"cat","0.75","0.25"\r\n'
    '"dog","0.5","0.5"\r\n"dog","0.125","0.875"\r\n',
    "two index levels": ",,y,s\n0,0,cat,0.25\n0,1,dog,0.5\n1,0,dog,0.875\n",
    "row numbers": ".row,PatientID,y,s\n1,7,cat,0.25\n2,7,dog,0.5\n3,8,dog,0.875\n",
    "one column": "id,y,name,score\n1,cat,x,0.25\n2,dog,y,0.5\n3,dog,z,0.875\n",
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_ways_of_saving_give_the_clean_result(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("y,cat,dog\n\n", "no rows of data"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ((CLEAN + "é,1,0").encode("cp1252"), "line 5 is not UTF-8"),
        (CLEAN.replace("y,", "yy,"), "no column 'y'.*Did you mean 'yy'"),
        ("y,s\n0.25,1,0\n0.5,0,1\n", "line 2 has 3 cell"),
        (CLEAN + "cat,0.5", "line 5 has 2 cell"),
        (CLEAN + "cat,0,5,0,5", "line 5 has 5 cell"),
        ("id,y,s\na,1,0,5\nb,0,0,25\n", "line 2 has 4 cell"),
        ('y,cat,dog,n\ncat,1,0,\ndog,0,1,"5 inch\ndog,0,1,\n', "line 3 has a quotation mark"),
        (CLEAN + "cat,12%,1", "line 5 has '12%' in column 'cat'"),
        ("y;cat;dog\ncat;0,5;0,5\ndog;1.000;0,5", "line 3 has '1.000' in column 'cat'"),
        ("Title\n\n" + CLEAN + "\n,,\ncat,-1,1", r"scores.csv, line 9 has .* column 'cat'.*logit"),
        ('y,cat,dog,n\ncat,1,0,"a\nb"\ndog,,1,\n', "line 4 has a missing score.*'cat'"),
        (CLEAN + " ,1,0", "line 5, column 'y' has no label"),
        (CLEAN + "NA,1,0", "line 5, column 'y' has no label"),
        (CLEAN + "dgo,1,0", "no score column named after 'dgo'.*line 5"),
        (CLEAN + CLEAN, "named after 'y'.*line 5"),
        ("y,cat,dog,cat\ncat,1,0,1\ndog,0,1,0", "more than one column is named 'cat'"),
        ("y,cat,dog,y\ncat,1,0,a\ndog,0,1,b", "more than one column that target"),
        ("y,a_0,a_1,b_0,b_1\n0,1,0,1,0\n1,0,1,0,1", "more than one set"),
        ("y,s,t\na,1,0\nb,0,1", "in columns=.* in labels="),
        ("y,a,b\na,1,0", "only the class 'a'"),
        ("y,a,b\n,1,0", "holds no labels"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_floats_round_trip(read):
    values = np.random.default_rng(0).normal(size=500) * 10.0 ** np.arange(-250, 250)
    text = "y;x\n" + "".join(f"{i % 2};{value!r}\n" for i, value in enumerate(values.tolist()))
    for saved in (text.replace(";", ","), text.replace(".", ",")):
        assert_array_equal(rows_of(read(saved, kind="marker")).memory.values, values)
