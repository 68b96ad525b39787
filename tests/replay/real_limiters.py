"""Real limiters in plain Python, from their vendors' descriptions and apart from the engine.

Times are in milliseconds. Each class is one counter, and `hit` says whether it admits a request.
"""


class ClockWindow:
    def __init__(self, quota, period, **_):
        self.quota, self.period, self.counts = quota, period, {}

    def has_room(self, now):
        return self.counts.get(now // self.period, 0) < self.quota

    def hit(self, now):
        had_room = self.has_room(now)
        self.counts[now // self.period] = self.counts.get(now // self.period, 0) + 1
        return had_room


class ExpiringCounter:
    def __init__(self, quota, period, block=0, **_):
        self.quota, self.period, self.block = quota, period, block
        self.count = self.expires = 0

    def hit(self, now):
        if now >= self.expires:
            self.count, self.expires = 0, now + self.period
        self.count += 1
        if self.block and self.count == self.quota + 1:
            self.expires = now + self.block
        return self.count <= self.quota


class Laravel(ExpiringCounter):
    def has_room(self, now):
        return now >= self.expires or self.count < self.quota

    def hit(self, now):
        return super().hit(now // 1000 * 1000)


class History:
    def __init__(self, quota, period, **_):
        self.quota, self.period, self.times = quota, period, []

    def hit(self, now):
        self.times = [each for each in self.times if each >= now - self.period]
        if has_room := len(self.times) < self.quota:
            self.times.append(now)
        return has_room


class WeightedWindows(ClockWindow):
    def has_room(self, now):
        window, elapsed = divmod(now, self.period)
        earlier = self.counts.get(window - 1, 0) * (self.period - elapsed) // self.period
        return earlier + self.counts.get(window, 0) < self.quota


class Bucket:
    tick = 1

    def __init__(self, quota, period, burst, **_):
        self.quota, self.period, self.most = quota, period, burst * period
        self.units, self.last = self.most, 0

    def has_room(self, now):
        now -= now % self.tick
        self.units, self.last = min(self.most, self.units + (now - self.last) * self.quota), now
        return self.units >= self.period

    def hit(self, now):
        if has_room := self.has_room(now):
            self.units -= self.period
        return has_room


class WholeSecondBucket(Bucket):
    tick = 1000


def all_or_nothing(counters, now):
    return all(each.has_room(now) for each in counters) and each_alone(counters, now)


def in_order(counters, now):
    return all(each.hit(now) for each in counters)


def each_alone(counters, now):
    answers = [each.hit(now) for each in counters]
    return all(answers)


LIMITERS = {
    "envoy-local": (Bucket, in_order),
    "envoy-rls": (ClockWindow, each_alone),
    "kong": (ClockWindow, all_or_nothing),
    "kong-advanced": (WeightedWindows, each_alone),
    "apisix-count": (ExpiringCounter, in_order),
    "aws-api-gateway": (Bucket, in_order),
    "spring-cloud-gateway": (WholeSecondBucket, in_order),
    "express-rate-limit": (ExpiringCounter, in_order),
    "rate-limiter-flexible": (ExpiringCounter, in_order),
    "flask-limiter": (ExpiringCounter, in_order),
    "django-rest-framework": (History, each_alone),
    "rack-attack": (ClockWindow, in_order),
    "laravel": (Laravel, all_or_nothing),
}
