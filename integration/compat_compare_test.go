package integration

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A comparer tells whether an answer would break a program that knows the recorded one.
type comparer struct {
	// standIns pairs each recorded ts and receipt with the one that first came in its place.
	// If it is nil, they must not vary.
	standIns map[string]string
}

var (
	timestamp = regexp.MustCompile(`\b\d{16}\b`)
	// freeValues says which values of a field are as good as each other.
	freeValues = map[string]*regexp.Regexp{
		"conn":    regexp.MustCompile(`^".+"$`),
		"message": regexp.MustCompile(`^".+"$`),
		"retry":   regexp.MustCompile(`^"\d+"$`),
		"id":      regexp.MustCompile(`^-\d+$`),
	}
)

func (c comparer) differs(field string, want, got json.RawMessage) bool {
	switch free := freeValues[field]; {
	case len(want) == 0 || len(got) == 0:
		return true
	case field == "data":
		return string(want) != string(got)
	case field == "features":
		var wants, gots []string
		return json.Unmarshal(want, &wants) != nil || json.Unmarshal(got, &gots) != nil ||
			slices.ContainsFunc(wants, func(feature string) bool { return !slices.Contains(gots, feature) })
	case want[0] == '{':
		var wants, gots map[string]json.RawMessage
		differs := json.Unmarshal(want, &wants) != nil || json.Unmarshal(got, &gots) != nil
		for name := range wants {
			differs = c.differs(name, wants[name], gots[name]) || differs
		}
		return differs
	case want[0] == '[':
		var wants, gots []json.RawMessage
		return got[0] != '[' || json.Unmarshal(want, &wants) != nil || json.Unmarshal(got, &gots) != nil ||
			!slices.EqualFunc(wants, gots, func(w, g json.RawMessage) bool { return !c.differs("", w, g) })
	case free != nil && free.Match(want):
		return !free.Match(got)
	}
	recorded, now := string(timestamp.Find(want)), string(timestamp.Find(got))
	if field == "receipt" {
		recorded, now = strings.Trim(string(want), `"`), strings.Trim(string(got), `"`)
	}
	if c.standIns != nil && recorded != "" && now != "" && c.standIns[recorded] == "" {
		c.standIns[recorded] = now
	}
	return c.withStandIns(string(want)) != string(got)
}

// withStandIns puts this run's times and receipts in the place of recorded ones.
func (c comparer) withStandIns(text string) string {
	var pairs []string
	for recorded, now := range c.standIns {
		pairs = append(pairs, recorded, now)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func TestRecordedAnswersTolerateOnlyAddedFieldsAndVaryingValues(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		want, got string
		breaks    bool
	}{
		{`{"page":[{"id":1}]}`, `{"new":1,"page":[{"id":1,"new":1}]}`, false},
		{`{"id":-1,"message":"a"}`, `{"id":-9,"message":"b"}`, false},
		{`[1000000000000001,"4-1000000000000001"]`, `[2000000000000002,"4-2000000000000002"]`, false},
		{`[1000000000000001,"4-1000000000000001"]`, `[2000000000000002,"4-2000000000000003"]`, true},
		{`{"ts":1000000000000001}`, `{"ts":1000000000001}`, true},
		{`[{"receipt":"1.2."},{"receipt":"1.2."}]`, `[{"receipt":"x"},{"receipt":"x"}]`, false},
		{`[{"receipt":"1.2."},{"receipt":"1.2."}]`, `[{"receipt":"x"},{"receipt":"y"}]`, true},
		{`{"receipt":"1.2."}`, `{"receipt":""}`, true},
		{`{"receipt":"1.2."}`, `{"receipt":7}`, true},
		{`{"features":["sync"]}`, `{"features":["sync","new"]}`, false},
		{`{"features":["sync"]}`, `{"features":["new"]}`, true},
		{`{"more":false}`, `{}`, true},
		{`{"id":1}`, `{"id":2}`, true},
		{`{"id":1}`, `{"id":"1"}`, true},
		{`{"id":-1}`, `{"id":1}`, true},
		{`{"message":"a"}`, `{"message":""}`, true},
		{`{"events":[]}`, `{"events":null}`, true},
		{`{"events":[1]}`, `{"events":[1,2]}`, true},
		{`{"data":{"a":1}}`, `{"data":{"a":1,"b":2}}`, true},
	} {
		if (comparer{map[string]string{}}).differs("", []byte(test.want), []byte(test.got)) != test.breaks {
			t.Errorf("%s in place of %s: want a break to be %t", test.got, test.want, test.breaks)
		}
	}
}
