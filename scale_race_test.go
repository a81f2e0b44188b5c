//go:build race

package atomicbucket_test

func init() { raceSlowdown = 5 }
