package main

import (
	"cmp"
	_ "embed"
	"encoding/json/v2" // refuses a repeated name, and gives an error's path
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/atomicbucket/atomicbucket"
	"github.com/atomicbucket/atomicbucket/promlimit"
	"github.com/atomicbucket/atomicbucket/redislimit"
)

//go:embed plans.json
var demoPlans []byte

type gateway struct {
	budgets map[string]budget // by rule
	tenants atomic.Pointer[tenants]
}

// A budget is what every tenant has spent under one rule, whatever their plans.
type budget struct {
	atomicbucket.Interface[string]
	plan func(atomicbucket.Limit) (atomicbucket.Interface[string], error)
}

type tenants struct{ byKey, byName map[string]*tenant }

type tenant struct {
	Name, Plan string
	Limiters   map[string]atomicbucket.Interface[string] // by rule
}

// newBudget is all that knows the back end. Its limit only fixes the algorithm.
func newBudget(rule string, limit atomicbucket.Limit) budget {
	if *redisURL == "" {
		l := must(atomicbucket.New[string](limit, atomicbucket.WithTopRefused(5)))
		prometheus.MustRegister(promlimit.NewCollector(rule, l))
		return budget{l, atomicbucket.PlansOf(l)}
	}
	l := must(redislimit.New[string](*redisURL, "gateway/"+rule, limit, redislimit.WithTopRefused(5),
		redislimit.WithInstances(*instances), redislimit.WithTimeout(*timeout), redislimit.WithPlaceLifetime(3*time.Second)))
	prometheus.MustRegister(promlimit.NewRedisCollector(rule, l))
	return budget{l, atomicbucket.PlansOf(l)}
}

func newGateway() (*gateway, error) {
	g, rate := &gateway{budgets: map[string]budget{}}, atomicbucket.PerSecond(1, 1)
	for rule, limit := range map[string]atomicbucket.Limit{"requests": rate, "tokens": rate, "trial": rate,
		"monthly": atomicbucket.Calendar(1, atomicbucket.Month, time.UTC), "streams": atomicbucket.InFlight(1)} {
		g.budgets[rule] = newBudget(rule, limit)
	}
	return g, g.load()
}

// load puts the whole file in force at once, or none of it. No error shows an API key.
func (g *gateway) load() (err error) {
	text := demoPlans
	if *plansFile != "" {
		if text, err = os.ReadFile(*plansFile); err != nil {
			return err
		}
	}
	var file struct {
		Plans   map[string]struct{ Requests, Tokens, Monthly, Streams, Trial atomicbucket.Limit }
		Tenants map[string]struct{ Plan, Key string }
	}
	err = json.Unmarshal([]byte(strings.TrimPrefix(string(text), "\uFEFF")), &file, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true))
	if err != nil || len(file.Tenants) == 0 {
		return cmp.Or(err, fmt.Errorf("%q is missing or empty", "/tenants"))
	}
	plans, all := map[string]map[string]atomicbucket.Interface[string]{}, tenants{map[string]*tenant{}, map[string]*tenant{}}
	for name, p := range file.Plans {
		plans[name] = map[string]atomicbucket.Interface[string]{}
		for rule, limit := range map[string]atomicbucket.Limit{"requests": p.Requests, "tokens": p.Tokens,
			"monthly": p.Monthly, "streams": p.Streams, "trial": cmp.Or(p.Trial, atomicbucket.Unlimited())} {
			if limit == (atomicbucket.Limit{}) {
				return fmt.Errorf("%q is missing", "/plans/"+name+"/"+rule)
			} else if plans[name][rule], err = g.budgets[rule].plan(limit); err != nil {
				return fmt.Errorf("%q: %w", "/plans/"+name+"/"+rule, err)
			}
		}
	}
	for name, t := range file.Tenants {
		if plans[t.Plan] == nil {
			t.Plan = strings.ToLower(strings.TrimSpace(t.Plan))
		}
		if t.Key = strings.TrimSpace(t.Key); plans[t.Plan] == nil {
			return fmt.Errorf("%q is missing, or names no plan", "/tenants/"+name+"/plan")
		} else if t.Key == "" || all.byKey[t.Key] != nil {
			return fmt.Errorf("%q is missing, or is another tenant's too", "/tenants/"+name+"/key")
		}
		all.byName[name] = &tenant{name, t.Plan, plans[t.Plan]}
		all.byKey[t.Key] = all.byName[name]
	}
	g.tenants.Store(&all)
	return nil
}
