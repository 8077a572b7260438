// Sleeping threads that help with a job. Waking one finds an idle core sooner than starting one.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

class Helpers {
  public:
    // Never destroyed, as its threads outlive main. A forked child has no threads, and starts anew.
    static Helpers& shared() {
        static Helpers* instance = (pthread_atfork(nullptr, nullptr, [] { instance = new Helpers; }), new Helpers);
        return *instance;
    }

    // Runs `work` here and on up to `count` helpers. One call alone must be able to finish it all.
    void run(const std::function<void()>& work, int count) {
        Job job{work};
        std::unique_lock lock(mutex_);
        try {
            for (; threads_ < count; ++threads_) std::thread([this] { serve(); }).detach();
        } catch (const std::system_error&) {  // out of threads: those that exist do it all
        }
        offers_.insert(offers_.end(), count, &job);
        lock.unlock();
        for (int i = 0; i < count; ++i) offered_.notify_one();
        work();
        lock.lock();
        offers_.erase(std::remove(offers_.begin(), offers_.end(), &job), offers_.end());
        finished_.wait(lock, [&] { return job.helping == 0; });
    }

  private:
    struct Job {
        const std::function<void()>& work;
        int helping = 0;
    };

    void serve() {
        for (std::unique_lock lock(mutex_);;) {
            offered_.wait(lock, [this] { return !offers_.empty(); });
            Job* job = offers_.front();
            offers_.pop_front();
            ++job->helping;
            lock.unlock();
            job->work();
            lock.lock();
            --job->helping;
            finished_.notify_all();
        }
    }

    std::mutex mutex_;
    std::condition_variable offered_, finished_;
    std::deque<Job*> offers_;
    int threads_ = 0;
};
