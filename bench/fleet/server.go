package main

import (
	"context"
	"os"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/atomicbucket/atomicbucket/internal/redisserver"
)

// A server is the Redis that every contender uses, and a client to watch it with.
type server struct {
	*redisserver.Server
	admin   *redis.Client
	dir     string
	version string
}

func startServer() (*server, error) {
	dir, err := os.MkdirTemp("", "fleet")
	if err != nil {
		return nil, err
	}
	process, err := redisserver.Start(dir)
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	s := &server{Server: process, admin: redis.NewClient(&redis.Options{Addr: process.Addr()}), dir: dir}
	info := s.admin.InfoMap(context.Background(), "server")
	if s.version = "Redis " + info.Item("Server", "redis_version"); info.Item("Server", "valkey_version") != "" {
		s.version = "Valkey " + info.Item("Server", "valkey_version")
	}
	return s, nil
}

func (s *server) stop() {
	_ = s.admin.Close()
	s.Kill()
	_ = os.RemoveAll(s.dir)
}

// cpuSeconds returns the processor time that the server has used.
func (s *server) cpuSeconds() (float64, error) {
	info, total := s.admin.InfoMap(context.Background(), "cpu"), 0.0
	for _, item := range []string{"used_cpu_user", "used_cpu_sys"} {
		seconds, err := strconv.ParseFloat(info.Item("CPU", item), 64)
		if err != nil {
			return 0, err
		}
		total += seconds
	}
	return total, nil
}
